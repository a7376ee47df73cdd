"""The errors that built-in layers give for an input of the wrong shape."""

from collections.abc import Sequence
from typing import Any

from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import Shape


def wrong_shape(layer: object, shape: Shape, expected: str, fix: str = "") -> ValueError:
    return ValueError(f"{describe(layer)}: got shape {shape}, expected {expected}. {fix}".strip())


def check_size(layer: Any, shape: Shape, axis: int, built_size: int | None) -> int:
    """The size of an axis that weights depend on.

    It is fixed, and once built it is `built_size`.
    """
    shape = tuple(shape)
    where = "last axis" if axis in (-1, len(shape) - 1) else f"axis {axis} of size"
    if not -len(shape) <= axis < len(shape):
        raise wrong_shape(layer, shape, f"one that has an axis {axis}")
    if shape[axis] is None:
        fix = (
            "Give it in the Input. If a preprocessing layer makes it, adapt that first, or fix "
            "its size (output_sequence_length, pad_to_max_tokens)."
        )
        raise wrong_shape(layer, shape, f"a fixed size at axis {axis}", fix)
    if built_size not in (None, shape[axis]):
        fix = f"Pass {built_size} features, or use a new {type(layer).__name__} for this input."
        raise wrong_shape(layer, shape, f"{where} {built_size}, as when built", fix)
    return shape[axis]


def check_spatial_rank(layer: Any, shape: Shape, rank: int, data_format: str) -> None:
    if len(shape) != rank + 2:
        axes = ["steps"] if rank == 1 else ["depth", "height", "width"][-rank:]
        last = data_format == "channels_last"
        names = ", ".join([*axes, "channels"] if last else ["channels", *axes])
        index = "x[..., None]" if last else "x[:, None]"
        fix = f"For a single channel, pass {index}." if len(shape) == rank + 1 else ""
        raise wrong_shape(layer, tuple(shape), f"(batch, {names})", fix)


def axes_argument(layer: object, name: str, value: Any) -> int | list[int]:
    """One axis or a list of them, as a constructor got it."""
    if checks.is_int(value):
        return int(value)
    if not isinstance(value, Sequence) or not value or not all(map(checks.is_int, value)):
        raise checks.refuse(layer, name, value, "an int or a list of ints", has_type=False)
    return list(map(int, value))


def check_axes(layer: object, shape: Shape, axis: int | Sequence[int]) -> tuple[int, ...]:
    """The axes counted from the front, in order. Each is one that `shape` has, named once."""
    given, rank = [axis] if isinstance(axis, int) else axis, len(shape)
    axes = {a % rank for a in given if -rank <= a < rank}
    if len(axes) != len(given):
        raise wrong_shape(layer, tuple(shape), f"one that has each axis in axis={axis}, once")
    return tuple(sorted(axes))
