"""Functions that pick elements."""

import builtins
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.sizes import is_empty, is_free
from kerasish.base.types import Shape, Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops.arguments import along, as_indices, on_axis, one_size, selection_mask, sizes
from kerasish.tensors.convert import as_tensor

__all__ = ["get_item", "nonzero", "slice", "slice_update", "take", "take_along_axis"]


def _index_item(item: Any) -> Any:
    if isinstance(item, dict):  # From `KerasTensor.__getitem__`.
        return builtins.slice(*(n if n is None else one_size(n) for n in item["slice"]))
    if item is None or item is Ellipsis or isinstance(item, builtins.slice):
        return item
    if checks.is_int(item) or is_free(item):
        return one_size(item)
    x = as_tensor(item)
    if kernels.dtype(x) != "bool":
        return as_indices(x)
    return selection_mask(x) if x is item else x  # A list or an array is a constant.


@op
def get_item(x: Any, key: Any) -> Tensor:
    """`x[key]`, as NumPy has it."""
    items = key if isinstance(key, tuple) else (key,)
    if len(items) > 1 and sum(item is Ellipsis for item in items) > 1:
        raise IndexError("Got more than one `...` in an index.")
    return kernels.index(as_tensor(x), tuple(map(_index_item, items)))


def wrapped_indices(owner: str, indices: Tensor, size: int) -> Tensor:
    """Checked int64 indices into an axis, with the negative ones counted from its end."""
    if is_empty(indices):
        return indices
    if not values_are_readable():
        check((indices >= -size) & (indices < size), f"{owner}: got an index beyond its axis.")
        return indices % size
    least, greatest = kernels.extremes(indices)
    if least < -size or greatest >= size:
        culprit = least if least < -size else greatest
        raise IndexError(f"{owner}: got the index {culprit} for an axis of size {size}.")
    return kernels.binary("mod", indices, size) if least < 0 else indices


@op
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`, or without one the elements of the flattened `x`.

    The shape of `indices` takes the place of that axis. A negative index counts from the end, and
    one beyond the axis is an error.

    >>> ops.take([[1, 2], [3, 4], [5, 6]], [2, 0], axis=0).tolist()
    [[5, 6], [1, 2]]
    """
    x, axis = along(as_tensor(x), axis)
    indices = wrapped_indices("take", as_indices(indices), x.shape[axis])
    if x.ndim == 2 and axis == 0:  # A table lookup, whose kernel has the faster gradient.
        return kernels.take_rows(x, indices)
    return on_axis(x, axis, indices)


@op
def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """Picks from each line along `axis` by its own indices, such as those of `argsort`.

    `indices` has as many axes as `x`. Without `axis`, both are flattened.

    >>> ops.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1).tolist()
    [[2], [3]]
    """
    indices = as_indices(indices)
    if axis is None:
        indices = kernels.reshape(indices, (-1,))
    x, axis = along(as_tensor(x), axis)
    indices = wrapped_indices("take_along_axis", indices, x.shape[axis])
    return kernels.take_along_axis(x, indices, axis)


@op
def nonzero(x: Any) -> Tensor:
    """The indices of the elements that are not 0, with a row for each axis of `x`.

    >>> ops.nonzero([[0, 5], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    mask = selection_mask(as_tensor(x, "bool"))
    shape, mask = tuple(mask.shape) or (1,), kernels.reshape(mask, (-1,))
    places = kernels.scan("cumsum", kernels.full(tuple(mask.shape), 1, "int64"), 0) - 1
    places, rows = kernels.index(places, (mask,)), []
    for size in reversed(shape):
        rows.append(kernels.binary("mod", places, size))
        places = kernels.binary("floor_divide", places, size)
    return kernels.cast(kernels.stack(rows[::-1]), "int32")


def _margins(owner: str, x: Tensor, start_indices: Any, shape: Shape) -> list[tuple[int, int]]:
    """What lies before and after a block on each axis. A size of -1 reaches to the end."""
    starts, lengths = sizes(start_indices), sizes(shape)
    if len(starts) == len(lengths) == x.ndim:
        axes = zip(starts, lengths, x.shape, strict=True)
        margins = [(start, 0 if n == -1 else size - start - n) for start, n, size in axes]
        if all(min(m) >= 0 and sum(m) <= n for m, n in zip(margins, x.shape, strict=True)):
            return margins
    raise ValueError(
        f"{owner}: got a block of shape {lengths} that starts at {starts}, expected one inside "
        f"the shape {tuple(x.shape)}."
    )


@op
@kept_whole("slice")
def slice(inputs: Any, start_indices: Any, shape: Shape) -> Tensor:
    """The block of `shape` whose corner is at `start_indices`. A size of -1 reaches to the end."""
    x = as_tensor(inputs)
    if isinstance(shape, list | tuple):  # `ops.shape` of a symbolic tensor has None in it.
        shape = [-1 if size is None else size for size in shape]
    axes = zip(_margins("slice", x, start_indices, shape), x.shape, strict=True)
    return kernels.index(x, tuple(builtins.slice(a, size - b) for (a, b), size in axes))


@op
@kept_whole("slice_update")
def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    """A copy of `inputs` with the block at `start_indices` replaced.

    >>> ops.slice_update([0, 0, 0, 0], [1], [7, 8]).tolist()
    [0, 7, 8, 0]
    """
    x = as_tensor(inputs)
    updates = as_tensor(updates, kernels.dtype(x))
    margins = _margins("slice_update", x, start_indices, tuple(updates.shape))
    inside = kernels.pad(kernels.full(tuple(updates.shape), True, "bool"), margins, False)
    return kernels.where(inside, kernels.pad(updates, margins, 0), x)
