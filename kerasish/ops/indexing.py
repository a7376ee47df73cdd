"""Functions that pick elements."""

from typing import Any

from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import one_axis

__all__ = ["get_item", "take", "take_along_axis"]


def _index_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if checks.is_int(item):
        return int(item)
    item = as_tensor(item)
    return item if kernels.dtype(item) == "bool" else kernels.cast(item, "int64")


@op
def get_item(x: Any, key: Any) -> Tensor:
    """`x[key]`, as NumPy has it."""
    items = key if isinstance(key, tuple) else (key,)
    return kernels.index(as_tensor(x), tuple(map(_index_item, items)))


@op
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        x, axis = kernels.reshape(x, (-1,)), 0
    return kernels.index(x, (*[slice(None)] * one_axis(axis, x.ndim), as_tensor(indices, "int64")))


@op
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, indices = as_tensor(x), as_tensor(indices, "int64")
    if axis is None:
        x, indices, axis = kernels.reshape(x, (-1,)), kernels.reshape(indices, (-1,)), 0
    axis = one_axis(axis, x.ndim)
    size = x.shape[axis]
    if 0 not in indices.shape:
        least, greatest = kernels.extremes(indices)
        if least < -size or greatest >= size:
            culprit = least if least < -size else greatest
            raise IndexError(
                f"take_along_axis: got the index {culprit} for an axis of size {size}."
            )
    return kernels.take_along_axis(x, kernels.binary("mod", indices, size or 1), axis)
