"""Functions that collapse axes, or run along one."""

from typing import Any

from kerasish.backend.interface import Reduction, Scan
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.sizes import is_empty
from kerasish.base.types import Axes, DType, Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise
from kerasish.ops.arguments import alike, along, on_axis, one_axis, some_axes, spread
from kerasish.tensors.convert import as_float, as_inexact, as_tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "cumprod",
    "cumsum", "diff", "max", "mean", "min", "moments", "prod", "std", "sum", "var",
]  # fmt: skip


def _reduce(name: Reduction, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = some_axes(axis, x.ndim)
    return kernels.reduce(name, x, axes, keepdims) if axes else x


def _accumulate(name: Reduction, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    dtype = kernels.dtype(x)
    if dtype in dtypes.FLOATS:
        return _reduce(name, x, axis, keepdims)
    return kernels.cast(_reduce(name, x, axis, keepdims), dtypes.promote(dtype, "int32"))


def _extreme(name: Reduction, x: Any, axis: Axes, keepdims: bool, initial: Any) -> Tensor:
    x = as_tensor(x)
    if initial is None:
        return _reduce(name, x, axis, keepdims)
    if is_empty(x):
        return elementwise.add(_accumulate("sum", x, axis, keepdims), initial)
    combine = elementwise.maximum if name == "max" else elementwise.minimum
    return combine(_reduce(name, x, axis, keepdims), initial)


@op
def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over everything. Bools and narrow integers are widened to int32.

    Args:
        x: A tensor, an array or a list.
        axis: One axis, several, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    >>> ops.sum([[1, 2], [3, 4]], axis=1, keepdims=True).tolist()
    [[3], [7]]
    """
    return _accumulate("sum", as_tensor(x), axis, keepdims)


@op
def prod(x: Any, axis: Axes = None, keepdims: bool = False, dtype: DType = None) -> Tensor:
    """The product over `axis`, or over everything, computed in `dtype` if one is given."""
    return as_tensor(_accumulate("prod", as_tensor(x, dtype), axis, keepdims), dtype)


@op
def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over everything. Integers give floats."""
    return _reduce("mean", as_inexact(x), axis, keepdims)


@op
def max(x: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The greatest value over `axis`, or over everything. `initial` counts as one more value."""
    return _extreme("max", x, axis, keepdims, initial)


@op
def min(x: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    """The least value over `axis`, or over everything. `initial` counts as one more value."""
    return _extreme("min", x, axis, keepdims, initial)


amax, amin = max, min


@op
def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is true or not 0, over `axis` or over everything."""
    return _reduce("any", as_tensor(x, "bool"), axis, keepdims)


@op
def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true or not 0, over `axis` or over everything."""
    return _reduce("all", as_tensor(x, "bool"), axis, keepdims)


def _wide_variance(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    x = kernels.cast(x, dtypes.at_least_32(kernels.dtype(x)))  # Squares soon overflow float16.
    return mean(elementwise.square(x - mean(x, axis, True)), axis, keepdims)


@op
def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean squared distance from the mean, over `axis` or everything. It divides by `n`."""
    x = as_float(x)
    return kernels.cast(_wide_variance(x, axis, keepdims), kernels.dtype(x))


@op
def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Its gradient is finite where all values are equal."""
    x = as_float(x)
    return kernels.cast(elementwise.root(_wide_variance(x, axis, keepdims)), kernels.dtype(x))


@op
def moments(
    x: Any, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, which in float16 stops at the greatest finite value.

    One process has nothing to synchronise.
    """
    variance = var(x, axes, keepdims)
    if kernels.dtype(variance) == "float16":
        variance = kernels.clip(variance, None, elementwise.GREATEST["float16"])
    return mean(x, axes, keepdims), variance


@op
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first greatest value along `axis`, or in the flattened `x`."""
    x = as_tensor(x)
    found = kernels.argmax(*along(x, axis))
    if keepdims:
        reduced = some_axes(axis, x.ndim)
        found = kernels.reshape(
            found, tuple(1 if i in reduced else n for i, n in enumerate(x.shape))
        )
    return kernels.cast(found, "int32")


@op
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first least value along `axis`, or in the flattened `x`."""
    x = as_tensor(x)
    return argmax(-x if kernels.dtype(x) in dtypes.FLOATS else ~x, axis, keepdims)


@op
def average(x: Any, axis: Axes = None, weights: Any = None) -> Tensor:
    """The weighted mean. `weights` has the shape of `x`, or is a vector as long as `axis`."""
    if weights is None:
        return mean(x, axis)
    x, weights = map(as_float, alike((x, weights)))
    if weights.ndim != x.ndim or weights.shape != x.shape:
        axes = some_axes(axis, x.ndim)
        if len(axes) != 1 or tuple(weights.shape) != (x.shape[axes[0]],):
            raise ValueError(
                f"average: got weights of shape {tuple(weights.shape)} for shape {tuple(x.shape)} "
                f"and axis={axis}, expected the same shape, or a vector as long as one axis."
            )
        weights = spread(weights, axes, x.ndim)
    return elementwise.divide(sum(x * weights, axis), sum(weights, axis))


@op
def count_nonzero(x: Any, axis: Axes = None) -> Tensor:
    """How many elements are not 0, over `axis` or over everything."""
    return sum(as_tensor(x, "bool"), axis)


def _scan(name: Scan, x: Any, axis: int | None, dtype: DType) -> Tensor:
    x = as_tensor(x, dtype)
    return kernels.scan(name, *along(as_tensor(x, "int32") if _is_bool(x) else x, axis))


def _is_bool(x: Tensor) -> bool:
    return kernels.dtype(x) == "bool"


@op
def cumsum(x: Any, axis: int | None = None, dtype: DType = None) -> Tensor:
    """The running sum along `axis`, or along the flattened `x`.

    >>> ops.cumsum([[1, 2], [3, 4]]).tolist()
    [1, 3, 6, 10]
    """
    return _scan("cumsum", x, axis, dtype)


@op
def cumprod(x: Any, axis: int | None = None, dtype: DType = None) -> Tensor:
    """The running product along `axis`, or along the flattened `x`."""
    return _scan("cumprod", x, axis, dtype)


@op
def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    """Each element minus the one before it, `n` times over."""
    x = as_tensor(a)
    axis = one_axis(axis, x.ndim)
    subtract = elementwise.not_equal if _is_bool(x) else elementwise.subtract
    for _ in range(checks.integer("diff", "n", n, least=0)):
        x = subtract(on_axis(x, axis, slice(1, None)), on_axis(x, axis, slice(-1)))
    return x
