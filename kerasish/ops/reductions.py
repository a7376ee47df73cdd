"""Functions that collapse axes."""

from typing import Any

from kerasish.backend.convert import as_float, as_tensor
from kerasish.backend.interface import Reduction
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Axes, DType, Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise
from kerasish.ops.arguments import one_axis, some_axes

__all__ = [
    "all", "any", "argmax", "argmin", "argsort", "max", "mean", "min", "moments", "prod", "std",
    "sum", "var",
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
    if 0 in x.shape:
        return elementwise.add(_accumulate("sum", x, axis, keepdims), initial)
    combine = elementwise.maximum if name == "max" else elementwise.minimum
    return combine(_reduce(name, x, axis, keepdims), initial)


@op
def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _accumulate("sum", as_tensor(x), axis, keepdims)


@op
def prod(x: Any, axis: Axes = None, keepdims: bool = False, dtype: DType = None) -> Tensor:
    return as_tensor(_accumulate("prod", as_tensor(x, dtype), axis, keepdims), dtype)


@op
def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("mean", as_float(x), axis, keepdims)


@op
def max(x: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("max", x, axis, keepdims, initial)


@op
def min(x: Any, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("min", x, axis, keepdims, initial)


@op
def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("any", as_tensor(x, "bool"), axis, keepdims)


@op
def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("all", as_tensor(x, "bool"), axis, keepdims)


@op
def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_float(x)
    return mean(elementwise.square(x - mean(x, axis, True)), axis, keepdims)


@op
def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return elementwise.sqrt(var(x, axis, keepdims))


@op
def moments(
    x: Any, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the variance. One process has nothing to synchronise."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@op
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        found = kernels.argmax(kernels.reshape(x, (-1,)), 0)
    else:
        found = kernels.argmax(x, one_axis(axis, x.ndim))
    if keepdims:
        reduced = some_axes(axis, x.ndim)
        found = kernels.reshape(
            found, tuple(1 if i in reduced else n for i, n in enumerate(x.shape))
        )
    return kernels.cast(found, "int32")


@op
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    return argmax(-x if kernels.dtype(x) in dtypes.FLOATS else ~x, axis, keepdims)


@op
def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """Ascending. Equal values keep their order."""
    x = as_tensor(x)
    if axis is None:
        x, axis = kernels.reshape(x, (-1,)), 0
    return kernels.cast(kernels.argsort(x, one_axis(axis, x.ndim)), "int32")
