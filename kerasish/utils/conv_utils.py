"""The helpers inside Keras that custom convolution layers import."""

from typing import Any

from kerasish.base import checks, settings
from kerasish.ops import windows

__all__ = [
    "conv_output_length", "normalize_data_format", "normalize_padding", "normalize_tuple",
    "standardize_padding", "standardize_tuple",
]  # fmt: skip


def standardize_tuple(value: Any, n: int, name: str, allow_zero: bool = False) -> tuple[int, ...]:
    """`n` ints, from one or from `n`. `name` is the argument's, for errors."""
    return checks.integers("standardize_tuple", name, value, n, 0 if allow_zero else 1)


def standardize_padding(value: str, allow_causal: bool = False) -> str:
    """The padding's name in lower case."""
    choices = ("valid", "same", "causal")[: 2 + allow_causal]
    return checks.choice("standardize_padding", "padding", str(value).lower(), choices)


def normalize_tuple(value: Any, n: int, name: str, allow_zero: bool = True) -> tuple[int, ...]:
    """Keras 2's `standardize_tuple`."""
    return standardize_tuple(value, n, name, allow_zero)


def normalize_padding(value: str) -> str:
    """Keras 2's `standardize_padding`."""
    return standardize_padding(value, allow_causal=True)


def normalize_data_format(value: str | None) -> str:
    """The data format, which for None is the default one."""
    return settings.resolve_data_format("normalize_data_format", value)


def conv_output_length(
    input_length: int | None, filter_size: int, padding: str, stride: int, dilation: int = 1
) -> int | None:
    """A convolution's output size along one axis."""
    spans, padding = windows.spans([filter_size], [dilation]), normalize_padding(padding)
    return windows.output_sizes("conv_output_length", [input_length], spans, [stride], padding)[0]
