"""Functions that send values to places that indices name."""

import math
from typing import Any, Protocol

from kerasish.backend.interface import Combination
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.sizes import is_empty, may_broadcast
from kerasish.base.types import Shape, Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise
from kerasish.ops.arguments import as_indices, checked_ids, one_size, sizes, slot_count
from kerasish.ops.indexing import wrapped_indices
from kerasish.tensors.convert import as_tensor

__all__ = [
    "bincount", "scatter", "scatter_update", "segment_max", "segment_min", "segment_prod",
    "segment_sum",
]  # fmt: skip

_REDUCTIONS: dict[str, Combination] = {
    "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum",
}  # fmt: skip


def _positions(count: int) -> Tensor:
    """0 to `count - 1` as an int64 column."""
    return kernels.scan("cumsum", kernels.full((count, 1), 1, "int64"), 0) - 1


def _overwrite(table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    """The last row for an id wins, on every device, and it alone gets a gradient."""
    if is_empty(ids):
        return table
    nobody = kernels.full((table.shape[0], 1), -1, "int64")
    winners = kernels.scatter("maximum", nobody, ids, _positions(ids.shape[0]))
    written = kernels.index(rows, (kernels.clip(winners[:, 0], 0, None),))
    return kernels.where(winners >= 0, written, table)


def _scatter(owner: str, x: Tensor, indices: Any, updates: Any, how: Combination | None) -> Tensor:
    indices, updates = as_indices(indices), as_tensor(updates, kernels.dtype(x))
    if not indices.ndim or not 0 < indices.shape[-1] <= x.ndim:
        raise ValueError(
            f"{owner}: got indices of shape {tuple(indices.shape)} into shape {tuple(x.shape)}, "
            f"expected rows of 1 to {x.ndim} coordinates."
        )
    outer, inner = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    wanted = (*indices.shape[:-1], *inner)
    if any(
        not may_broadcast(m, n) for m, n in zip(updates.shape[::-1], wanted[::-1], strict=False)
    ) or (updates.ndim > len(wanted)):
        raise ValueError(f"{owner}: got values of shape {tuple(updates.shape)}, expected {wanted}.")
    coordinates = kernels.reshape(indices, (-1, len(outer)))
    ids: Tensor = 0
    for axis, size in enumerate(outer):
        ids = ids * size + wrapped_indices(owner, coordinates[:, axis], size)
    table = kernels.reshape(x, (math.prod(outer), math.prod(inner)))
    rows = kernels.reshape(kernels.broadcast_to(updates, wanted), (ids.shape[0], math.prod(inner)))
    table = kernels.scatter(how, table, ids, rows) if how else _overwrite(table, ids, rows)
    return kernels.reshape(table, tuple(x.shape))


@op
def scatter(indices: Any, values: Any, shape: Shape) -> Tensor:
    """Zeros, plus `values[i]` at the coordinates `indices[i]`.

    >>> ops.scatter([[0], [2], [2]], [1, 10, 20], (3,)).tolist()
    [1, 0, 30]
    """
    values = as_tensor(values)
    zeros = kernels.full(sizes(shape), 0, kernels.dtype(values))
    return _scatter("scatter", zeros, indices, values, "add")


@op
def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    """A copy of `inputs` with `updates[i]` at the coordinates `indices[i]`.

    `reduction` is "add", "mul", "max" or "min". Without one, the last update of a place wins.

    >>> ops.scatter_update([[0, 0], [0, 0]], [[0, 1]], [7]).tolist()
    [[0, 7], [0, 0]]
    """
    reduction = checks.choice("scatter_update", "reduction", reduction, (None, *_REDUCTIONS))
    how = None if reduction is None else _REDUCTIONS[reduction]
    return _scatter("scatter_update", as_tensor(inputs), indices, updates, how)


def _segments(how: Combination, data: Tensor, ids: Tensor, count: int, start: float) -> Tensor:
    """Ids outside the segments go to a spare row, which is dropped."""
    inner = data.shape[ids.ndim :]
    ids = kernels.reshape(elementwise.where((ids >= 0) & (ids < count), ids, count), (-1,))
    table = kernels.full((count + 1, math.prod(inner)), start, kernels.dtype(data))
    rows = kernels.reshape(data, (ids.shape[0], math.prod(inner)))
    return kernels.reshape(kernels.scatter(how, table, ids, rows)[:count], (count, *inner))


def _neutral(how: Combination, dtype: str) -> float:
    """What an empty segment holds."""
    if how in ("add", "multiply"):
        return int(how == "multiply")
    if dtype in dtypes.INTEGERS:
        return dtypes.exact_range(dtype)[how == "minimum"]
    return ((False, True) if dtype == "bool" else (-math.inf, math.inf))[how == "minimum"]


class _SegmentOp(Protocol):
    def __call__(
        self, data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
    ) -> Tensor: ...


def _by_segment(name: str, how: Combination, doc: str) -> _SegmentOp:
    def combine(
        data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
    ) -> Tensor:
        data, ids = as_tensor(data), as_indices(segment_ids)
        if tuple(ids.shape) != tuple(data.shape[: ids.ndim]):
            raise ValueError(
                f"{name}: got segment_ids of shape {tuple(ids.shape)} for data of shape "
                f"{tuple(data.shape)}, expected an id for each row."
            )
        count = slot_count(ids) if num_segments is None else one_size(num_segments)
        return _segments(how, data, ids, count, _neutral(how, kernels.dtype(data)))

    rule = "of the rows whose id is `i`. An id outside the segments drops its row."
    return elementwise.named_op(combine, name, f"Row `i` is the {doc} {rule}")


segment_sum = _by_segment("segment_sum", "add", "sum")
segment_prod = _by_segment("segment_prod", "multiply", "product")
segment_max = _by_segment("segment_max", "maximum", "maximum, or else the dtype's least value,")
segment_min = _by_segment("segment_min", "minimum", "minimum, or else the dtype's greatest value,")


def row_totals(ids: Tensor, weights: Tensor, count: int) -> Tensor:
    """For a vector of int64 ids or each row of a matrix, the total weight of each id in range."""
    if ids.ndim == 1:
        return _segments("add", weights, ids, count, 0)
    rows = ids.shape[0]
    ids = elementwise.where((ids >= 0) & (ids < count), ids + _positions(rows) * count, -1)
    return kernels.reshape(_segments("add", weights, ids, rows * count, 0), (rows, count))


@op
def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """How often each integer from 0 occurs in a vector, or in each row of a matrix.

    >>> ops.bincount([0, 2, 2]).tolist()
    [1, 0, 2]
    """
    checks.unsupported("bincount", sparse=sparse)
    x = as_tensor(x)
    weights = kernels.full(tuple(x.shape), 1, "int32") if weights is None else as_tensor(weights)
    if x.ndim not in (1, 2) or weights.shape != x.shape:
        raise ValueError(
            f"bincount: got shape {tuple(x.shape)} with weights of shape {tuple(weights.shape)}, "
            "expected a vector or a matrix, and weights of the same shape."
        )
    count = slot_count(x, minlength)
    ids = checked_ids(x, count, "bincount", "value", "")
    return row_totals(
        ids, as_tensor(weights, dtypes.promote(kernels.dtype(weights), "int32")), count
    )
