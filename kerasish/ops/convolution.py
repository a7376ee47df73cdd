"""Convolution and pooling over one to three axes."""

from collections.abc import Sequence
from typing import Any

from kerasish.backend.convert import as_float, as_tensor
from kerasish.backend.selection import kernels
from kerasish.backend.settings import resolve_data_format
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops import windows

__all__ = ["conv", "max_pool"]

Ints = int | Sequence[int]


@op
def conv(
    inputs: Any,
    kernel: Any,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Ints = 1,
    *,
    bias: Any = None,
) -> Tensor:
    """`kernel` is `(*window, channels // groups, filters)`. `padding` may also be "causal"."""
    kernel = as_float(kernel)
    data_format = resolve_data_format("conv", data_format)
    x = windows.to_channels_last(as_tensor(inputs, kernels.dtype(kernel)), data_format)
    if x.ndim != kernel.ndim or not 3 <= x.ndim <= 5 or x.shape[-1] % kernel.shape[-2]:
        raise ValueError(
            f"conv: got inputs of shape {tuple(as_tensor(inputs).shape)} and a kernel of shape "
            f"{tuple(kernel.shape)}, expected a kernel of (*window, channels, filters)."
        )
    strides = checks.integers("conv", "strides", strides, x.ndim - 2)
    dilation = checks.integers("conv", "dilation_rate", dilation_rate, x.ndim - 2)
    spans = windows.spans(kernel.shape[:-2], dilation)
    amounts = windows.padding_amounts("conv", x.shape[1:-1], spans, strides, padding)
    bias = None if bias is None else as_tensor(bias, kernels.dtype(kernel))
    y = kernels.conv(x, kernel, bias, strides, amounts, dilation)
    return windows.from_channels_last(y, data_format)


@op
def max_pool(
    inputs: Any,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    data_format = resolve_data_format("max_pool", data_format)
    x = windows.to_channels_last(as_float(inputs), data_format)
    window = checks.integers("max_pool", "pool_size", pool_size, x.ndim - 2)
    strides = checks.integers("max_pool", "strides", strides or window, x.ndim - 2)
    amounts = windows.padding_amounts("max_pool", x.shape[1:-1], window, strides, padding)
    if any(map(any, amounts)):
        x = kernels.pad(x, [(0, 0), *amounts, (0, 0)], float("-inf"))
    return windows.from_channels_last(kernels.max_pool(x, window, strides), data_format)
