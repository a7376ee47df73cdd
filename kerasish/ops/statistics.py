"""Summaries of samples. The functions whose names start with `nan` leave NaNs out."""

import math
from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.errors import WrongTypeError
from kerasish.base.types import Axes, DType, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, ordering, reductions, scattering, shaping
from kerasish.ops.arguments import alike, along, on_axis, spread
from kerasish.ops.elementwise import isnan, where
from kerasish.tensors.convert import as_float, as_tensor


def _filled(x: Any, value: float) -> Tensor:
    x = as_tensor(x)
    return where(isnan(x), value, x) if kernels.dtype(x) in dtypes.FLOATS else x


@op
def nansum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`sum` of what is not NaN."""
    return reductions.sum(_filled(x, 0), axis, keepdims)


@op
def nanprod(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`prod` of what is not NaN."""
    return reductions.prod(_filled(x, 1), axis, keepdims)


@op
def nancumsum(x: Any, axis: int | None = None, dtype: DType = None) -> Tensor:
    """`cumsum`, with NaN as 0."""
    return reductions.cumsum(_filled(x, 0), axis, dtype)


@op
def nancumprod(x: Any, axis: int | None = None, dtype: DType = None) -> Tensor:
    """`cumprod`, with NaN as 1."""
    return reductions.cumprod(_filled(x, 1), axis, dtype)


def _extreme(reduce: Callable[..., Tensor], loser: float, x: Any, *options: Any) -> Tensor:
    found = reduce(_filled(x, loser), *options)
    if kernels.dtype(found) not in dtypes.FLOATS:
        return found
    return where(reductions.all(isnan(x), *options), math.nan, found)


@op
def nanmax(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`max` of what is not NaN, or NaN if that is nothing."""
    return _extreme(reductions.max, -math.inf, x, axis, keepdims)


@op
def nanmin(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`min` of what is not NaN, or NaN if that is nothing."""
    return _extreme(reductions.min, math.inf, x, axis, keepdims)


def _first(holds: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = reductions.argmax(holds, axis, keepdims)
    return where(reductions.any(holds, axis, keepdims), found, -1)


@op
def nanargmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`argmax` of what is not NaN, or -1 if that is nothing."""
    return _first(elementwise.equal(x, nanmax(x, axis, True)), axis, keepdims)


@op
def nanargmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`argmin` of what is not NaN, or -1 if that is nothing."""
    return _first(elementwise.equal(x, nanmin(x, axis, True)), axis, keepdims)


def _mean_where(known: Tensor, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    dtype = kernels.dtype(x)
    totals = reductions.sum(
        as_tensor(where(known, x, 0), dtypes.at_least_32(dtype)), axis, keepdims
    )
    counts = reductions.sum(known, axis, keepdims)
    return kernels.cast(
        where(counts > 0, elementwise.divide_no_nan(totals, counts), math.nan), dtype
    )


@op
def nanmean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`mean` of what is not NaN."""
    return _mean_where(~isnan(x), as_float(x), axis, keepdims)


@op
def nanvar(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`var` of what is not NaN."""
    known = ~isnan(x)
    deviations = where(known, as_float(x) - nanmean(x, axis, True), 0)
    return _mean_where(known, deviations * deviations, axis, keepdims)


@op
def nanstd(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`std` of what is not NaN."""
    return elementwise.root(nanvar(x, axis, keepdims))


@op
@kept_whole("nanquantile")
def nanquantile(
    x: Any, q: Any, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` of what is not NaN."""
    return ordering.quantiles(x, q, axis, method, keepdims, skips_nan=True)


@op
def nanmedian(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`median` of what is not NaN."""
    return nanquantile(x, 0.5, axis, keepdims=keepdims)


@op
def percentile(
    x: Any, q: Any, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, with `q` from 0 to 100."""
    return ordering.quantile(x, as_tensor(q, "float64") / 100, axis, method, keepdims)


@op
def nanpercentile(
    x: Any, q: Any, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`percentile` of what is not NaN."""
    return nanquantile(x, as_tensor(q, "float64") / 100, axis, method, keepdims)


@op
def ptp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest value minus the least."""
    return reductions.max(x, axis, keepdims) - reductions.min(x, axis, keepdims)


def _covariances(owner: str, x: Any) -> Tensor:
    x = as_float(x)
    if x.ndim > 2:
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected (variables, samples).")
    x = shaping.vstack([x])
    x = x - reductions.mean(x, 1, True)
    return elementwise.divide(kernels.matmul(x, shaping.transpose(x)), x.shape[1] - 1)


@op
def cov(x: Any) -> Tensor:
    """The unbiased covariances of the rows. For one row it is a scalar."""
    return shaping.squeeze(_covariances("cov", x))


@op
def corrcoef(x: Any) -> Tensor:
    """The Pearson correlations of the rows. For one row it is a scalar."""
    c = _covariances("corrcoef", x)
    deviations = elementwise.sqrt(kernels.einsum("ii->i", c))
    return shaping.squeeze(
        kernels.clip(elementwise.divide(c, deviations[:, None] * deviations), -1, 1)
    )


@op
def histogram(x: Any, bins: int = 10, range: Any = None) -> tuple[Tensor, Tensor]:
    """How many values of a vector lie in each of `bins` equal parts of `range`, and their edges.

    The last part includes its end. By default the range is that of the values. Both are floats.
    """
    if not checks.is_int(bins) or bins < 1:
        raise WrongTypeError(f"histogram: got bins={bins!r}, expected a positive int.")
    x = as_float(x)
    if x.ndim > 1:
        raise ValueError(f"histogram: got shape {tuple(x.shape)}, expected a vector.")
    if range is not None and (len(range) != 2 or range[1] < range[0]):
        raise checks.refuse("histogram", "range", range, "(least, greatest)")
    x = shaping.ravel(kernels.stop_gradient(x))
    ends = (reductions.min(x), reductions.max(x)) if range is None else range
    low, high = (as_tensor(end, "float64") for end in ends)
    check(elementwise.isfinite(high - low), "histogram: got values or a range that is not finite.")
    margin = where(low == high, 0.5, 0)
    edges = creation.linspace(low - margin, high + margin, bins + 1, dtype=kernels.dtype(x))
    ids = where(x == edges[-1], bins, ordering.searchsorted(edges, x, "right")) - 1
    counts = scattering.segment_sum(creation.ones_like(x, "int64"), ids, bins)
    return kernels.cast(counts, dtypes.at_least_32(kernels.dtype(x))), edges


@op
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The area under straight lines through the values `y`, which lie at `x` or `dx` apart."""
    y, along_y = along(as_float(y), axis)
    if x is not None:
        x = as_float(x)
        dx = reductions.diff(spread(x, [along_y], y.ndim) if x.ndim == 1 else x, axis=axis)
    heights = on_axis(y, along_y, slice(1, None)) + on_axis(y, along_y, slice(-1))
    return reductions.sum(elementwise.multiply(heights / 2, dx), axis)


@op
def cdist(x: Any, y: Any) -> Tensor:
    """The Euclidean distance from each row of `x` to each row of `y`."""
    x, y = map(as_float, alike((x, y)))
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        shapes = f"{tuple(x.shape)} and {tuple(y.shape)}"
        raise ValueError(f"cdist: got shapes {shapes}, expected matrices with rows of one length.")
    gaps = elementwise.subtract(x[..., None, :], y[..., None, :, :])
    return elementwise.root(reductions.sum(gaps * gaps, -1))


@op
def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    """The peak signal-to-noise ratio in decibels, over all elements."""
    x1, x2 = map(as_float, alike((x1, x2)))
    if x1.shape != x2.shape:
        shapes = f"{tuple(x1.shape)} and {tuple(x2.shape)}"
        raise ValueError(f"psnr: got shapes {shapes}, expected the same.")
    noise = elementwise.log10(reductions.mean(elementwise.square(x1 - x2)))
    return 20 * elementwise.log10(as_tensor(max_val, kernels.dtype(x1))) - 10 * noise
