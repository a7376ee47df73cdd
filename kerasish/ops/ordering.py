"""Functions that depend on the order of values. A NaN sorts last."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.sizes import surely
from kerasish.base.types import Axes, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import elementwise, indexing, reductions, shaping
from kerasish.ops.arguments import alike, along, on_axis, one_size, some_axes
from kerasish.tensors.convert import as_array, as_float, as_tensor

__all__ = [
    "argsort", "digitize", "in_top_k", "median", "quantile", "searchsorted", "sort", "top_k",
]  # fmt: skip

# From a fractional place among the sorted values, the place whose value is the quantile.
_QUANTILE_METHODS: dict[str, Any] = {
    "linear": lambda place: place,
    "lower": elementwise.floor,
    "higher": elementwise.ceil,
    "midpoint": lambda place: (elementwise.floor(place) + elementwise.ceil(place)) / 2,
    "nearest": elementwise.round,
}


@op
def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The indices that sort `axis` in ascending order. Equal values keep their order."""
    x = as_tensor(x)
    return kernels.cast(kernels.argsort(*along(x, axis if x.ndim else None)), "int32")


@op
def sort(x: Any, axis: int | None = -1) -> Tensor:
    """The values in ascending order along `axis`, with NaNs last. None flattens first."""
    x, axis = along(as_tensor(x), axis)
    return kernels.take_along_axis(x, kernels.argsort(x, axis), axis)


@op
def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest values along the last axis, and their indices.

    They always come in descending order, and equal values keep theirs.

    >>> [part.tolist() for part in ops.top_k([3, 9, 1, 7], 2)]
    [[9, 7], [1, 3]]
    """
    x, last = along(as_tensor(x), -1)
    size, k = x.shape[last], one_size(k)
    if surely(k < 0) or k > size:
        raise checks.refuse("top_k", "k", k, f"at most the size of the last axis, {size}")
    # Sorting the reversed values and reading from the end puts the first of equals first.
    order = on_axis(kernels.argsort(shaping.flip(x, last), last), last, slice(size - k, None))
    indices = size - 1 - shaping.flip(order, last)
    return kernels.take_along_axis(x, indices, last), kernels.cast(indices, "int32")


@op
def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """Whether fewer than `k` predictions exceed that of the target class. A NaN is never in."""
    predictions = as_tensor(predictions)
    own = indexing.take_along_axis(predictions, shaping.expand_dims(targets, -1), -1)
    ahead = reductions.count_nonzero(predictions > own, -1)
    return elementwise.logical_and(
        ahead < k, elementwise.logical_not(elementwise.isnan(own[..., 0]))
    )


def quantiles(x: Any, q: Any, axis: Axes, method: str, keepdims: bool, skips_nan: bool) -> Tensor:
    x, q = as_float(x), kernels.stop_gradient(as_tensor(q, "float64"))
    place_of = _QUANTILE_METHODS[checks.choice("quantile", "method", method, _QUANTILE_METHODS)]
    check(
        (q >= 0) & (q <= 1),
        "quantile: expected fractions from 0 to 1 as q.",
        lambda: checks.refuse("quantile", "q", as_array(q).tolist(), "fractions from 0 to 1"),
    )
    axes = some_axes(axis, x.ndim)
    count = int(math.prod(x.shape[i] for i in axes))
    if not count:
        raise ValueError(f"quantile: got shape {tuple(x.shape)}, with no values at axis={axis}.")
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    columns = shaping.moveaxis(x, axes, range(len(axes)))
    ordered = sort(kernels.reshape(columns, (count, math.prod(shape))), 0)
    last = kernels.clip(count - 1 - reductions.sum(elementwise.isnan(ordered), 0), 0, None)
    places = place_of(elementwise.multiply(kernels.reshape(kernels.clip(q, 0, 1), (-1, 1)), last))
    low, high = (
        kernels.take_along_axis(ordered, kernels.cast(whole(places), "int64"), 0)
        for whole in (elementwise.floor, elementwise.ceil)
    )
    share = kernels.cast(places % 1, kernels.dtype(x))
    between = elementwise.add(low * (1 - share), elementwise.multiply(high, share))
    found = kernels.where(share == 0, low, between)
    if not skips_nan:
        found = kernels.where(elementwise.isnan(ordered[-1:]), ordered[-1:], found)
    return kernels.reshape(found, (*q.shape, *shape))


@op
@kept_whole("quantile")
def quantile(
    x: Any, q: Any, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which the fraction `q` of `x` lies. Several `q` give a new first axis.

    Between two values, `method` is "linear", "lower", "higher", "midpoint" or "nearest".

    >>> ops.quantile([0.0, 10.0, 20.0], [0.25, 1.0]).tolist()
    [5.0, 20.0]
    """
    return quantiles(x, q, axis, method, keepdims, skips_nan=False)


@op
def median(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle value over `axis`, or the mean of the middle two. A NaN among them gives NaN."""
    return quantile(x, 0.5, axis, keepdims=keepdims)


@op
def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    """Where each value would go in an ascending vector: before its equals, or after them.

    >>> ops.searchsorted([10, 20, 30], [20, 25], side="right").tolist()
    [2, 2]
    """
    right = checks.choice("searchsorted", "side", side, ("left", "right")) == "right"
    ordered, values = alike((sorted_sequence, values))
    if ordered.ndim != 1:
        raise ValueError(f"Got sorted values of shape {tuple(ordered.shape)}, expected a vector.")
    if kernels.dtype(values) == "bool":
        ordered, values = kernels.cast(ordered, "uint8"), kernels.cast(values, "uint8")
    return kernels.cast(kernels.searchsorted(ordered, values, right), "int32")


@op
def digitize(x: Any, bins: Any) -> Tensor:
    """The `i` for which `bins[i - 1] <= x < bins[i]`."""
    bins = as_tensor(bins)
    if bins.ndim == 1:
        check(
            ~(bins[1:] < bins[:-1]),
            "digitize: got bins that do not ascend.",
            lambda: checks.refuse("digitize", "bins", as_array(bins).tolist(), "ascending edges"),
        )
    return searchsorted(bins, x, "right")
