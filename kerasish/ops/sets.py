"""Which values occur, and where."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.sizes import is_empty
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, ordering, reductions, scattering, shaping
from kerasish.ops.arguments import alike, along, on_axis, selection_mask
from kerasish.tensors.convert import as_tensor


@op
def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`. The result is the same with `assume_unique`."""
    x1, x2 = alike((x1, x2))
    if is_empty(x2):
        return creation.full_like(x1, bool(invert), "bool")
    known = shaping.ravel(x2)
    # A NaN would derail the search, and equals nothing.
    order = ordering.argsort(keys := elementwise.nan_to_num(known, math.inf, math.inf, -math.inf))
    counts = reductions.cumsum(shaping.pad(~elementwise.isnan(known)[order], [(1, 0)]))
    left, right = (ordering.searchsorted(keys[order], x1, side) for side in ("left", "right"))
    found = (counts[right] > counts[left]) & ~elementwise.isnan(x1)
    return elementwise.logical_xor(found, bool(invert))


@op
@kept_whole("unique")
def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The distinct values, or slices along `axis`. Each NaN is distinct.

    Args:
        x: A tensor, an array or a list.
        sorted: False keeps the order in which they first occur.
        return_index: Also gives where each first occurs.
        return_inverse: Also gives, for each element of `x`, its place in the result.
        return_counts: Also gives how often each occurs.
        axis: The axis whose slices are compared. None flattens `x`.
        size: Cuts or pads the result to this length.
        fill_value: What `size` pads with. By default 0.

    >>> [part.tolist() for part in ops.unique([3, 1, 3], return_counts=True)]
    [[1, 3], [1, 2]]
    """
    given = as_tensor(x)
    x, at = along(given, axis)
    rows = shaping.moveaxis(x, at, 0)
    rows = kernels.reshape(rows, (x.shape[at], math.prod(rows.shape[1:])))
    order = creation.arange(x.shape[at], dtype="int64")
    for column in reversed(range(rows.shape[1])):  # Stable sorts, from the least significant on.
        order = order[kernels.argsort(rows[order, column], 0)]
    rows = rows[order]
    differs = reductions.any(rows[1:] != rows[:-1], 1)
    is_first = selection_mask(kernels.pad(differs, [(1, 0)], True)[: x.shape[at]])
    index, inverse = order[is_first], (reductions.cumsum(is_first) - 1)[kernels.argsort(order, 0)]
    if not sorted:
        by_occurrence = kernels.argsort(index, 0)
        index, inverse = index[by_occurrence], kernels.argsort(by_occurrence, 0)[inverse]
    counts = scattering.segment_sum(creation.ones_like(inverse), inverse, index.shape[0])
    values = on_axis(x, at, index)
    if size is not None:
        spare = max(checks.integer("unique", "size", size, least=0) - index.shape[0], 0)
        padding = [(0, spare * (i == at)) for i in range(x.ndim)]
        values = on_axis(shaping.pad(values, padding, constant_values=fill_value), at, slice(size))
        # Keras pads the indices with ones.
        index = kernels.pad(index, [(0, spare)], 1)[:size]
        counts = kernels.pad(counts, [(0, spare)], 0)[:size]
    inverse = kernels.reshape(inverse, tuple(given.shape)) if axis is None else inverse
    extras = (index, return_index), (inverse, return_inverse), (counts, return_counts)
    results = [kernels.cast(extra, "int32") for extra, is_wanted in extras if is_wanted]
    return (values, *results) if results else values


@op
def argpartition(x: Any, kth: int, axis: int | None = -1) -> Tensor:
    """The indices of the `kth + 1` least values in ascending order, and then the other indices."""
    x, axis = along(as_tensor(x), axis)
    size = x.shape[axis]
    if not -size <= checks.integer("argpartition", "kth", kth, least=None) < size:
        raise checks.refuse("argpartition", "kth", kth, f"a place on an axis of size {size}")
    least, others = shaping.split(ordering.argsort(x, axis), [kth % size + 1], axis)
    return kernels.concatenate([least, ordering.sort(others, axis)], axis)
