"""Functions that rearrange a tensor."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Axes, Shape, Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import alike, one_axis, sizes, some_axes

__all__ = [
    "broadcast_to", "concatenate", "expand_dims", "moveaxis", "pad", "reshape", "split", "squeeze",
    "stack", "transpose",
]  # fmt: skip


@op
def reshape(x: Any, newshape: Shape) -> Tensor:
    x, shape = as_tensor(x), sizes(newshape)
    count, known = math.prod(x.shape), abs(math.prod(shape))
    if shape.count(-1) > 1 or ((not known or count % known) if -1 in shape else count != known):
        raise ValueError(f"reshape: got shape {tuple(x.shape)}, which does not fit {shape}.")
    return kernels.reshape(x, shape)


@op
def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    x = as_tensor(x)
    return kernels.transpose(x, some_axes(axes, x.ndim)[:: -1 if axes is None else 1])


@op
def moveaxis(x: Any, source: Axes, destination: Axes) -> Tensor:
    x = as_tensor(x)
    moved = dict(zip(some_axes(destination, x.ndim), some_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return kernels.transpose(
        x, tuple(moved[i] if i in moved else next(others) for i in range(x.ndim))
    )


@op
def expand_dims(x: Any, axis: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    new, old = some_axes(axis, rank), iter(x.shape)
    return kernels.reshape(x, tuple(1 if i in new else next(old) for i in range(rank)))


@op
def squeeze(x: Any, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = some_axes(axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: got shape {tuple(x.shape)}, expected size 1 at axis={axis}.")
    return kernels.reshape(x, tuple(n for i, n in enumerate(x.shape) if n != 1 or i not in axes))


@op
def broadcast_to(x: Any, shape: Shape) -> Tensor:
    return kernels.broadcast_to(as_tensor(x), sizes(shape))


@op
def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = alike(xs)
    return kernels.concatenate(tensors, one_axis(axis, tensors[0].ndim))


@op
def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(item, axis) for item in alike(x)], axis)


@op
def split(x: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Into that many equal parts, or at those positions."""
    x = as_tensor(x)
    axis = one_axis(axis, x.ndim)
    size, cuts = x.shape[axis], sizes(indices_or_sections)
    if checks.is_int(indices_or_sections):
        if size % cuts[0]:
            raise ValueError(f"split: an axis of size {size} has no {cuts[0]} equal parts.")
        return list(kernels.split(x, [size // cuts[0]] * cuts[0], axis))
    parts = itertools.starmap(slice, itertools.pairwise((None, *cuts, None)))
    return [kernels.index(x, (*[slice(None)] * axis, part)) for part in parts]


@op
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    """`mode` is "constant", "reflect", "symmetric", "edge" or "wrap", as in NumPy."""
    x = as_tensor(x)
    mode = checks.choice("pad", "mode", mode, ("constant", "reflect", "symmetric", "edge", "wrap"))
    padding = [(a, b) for a, b in np.broadcast_to(np.asarray(pad_width), (x.ndim, 2)).tolist()]
    if any(min(pair) < 0 for pair in padding):
        raise checks.refuse("pad", "pad_width", pad_width, "no negative amount")
    if mode == "constant":
        return kernels.pad(x, padding, np.asarray(constant_values or 0).item())
    if constant_values is not None:
        raise checks.refuse("pad", "constant_values", constant_values, f"None with mode={mode!r}")
    for axis, pair in enumerate(padding):
        if any(pair):
            sources = np.pad(np.arange(x.shape[axis]), pair, mode)
            x = kernels.index(x, (*[slice(None)] * axis, as_tensor(sources)))
    return x
