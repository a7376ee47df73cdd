"""New tensors."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.dtypes import FLOATS, floatx, promote, standardize_dtype
from kerasish.base.errors import WrongTypeError
from kerasish.base.sizes import is_free
from kerasish.base.types import DType, Shape, Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import is_tracing
from kerasish.ops import elementwise, reductions, scattering, shaping
from kerasish.ops.arguments import (
    NUMBERS,
    as_indices,
    note_values_read,
    one_axis,
    one_size,
    sizes,
    spread,
)
from kerasish.tensors.convert import as_array, as_float, as_tensor

__all__ = [
    "arange", "eye", "full", "full_like", "linspace", "meshgrid", "multi_hot", "one_hot", "ones",
    "ones_like", "zeros", "zeros_like",
]  # fmt: skip


@op
def full(shape: Shape, fill_value: Any, dtype: DType = None) -> Tensor:
    """A tensor of `fill_value`, which broadcasts to `shape`. By default the dtype is `floatx()`."""
    dtype = standardize_dtype(dtype)
    if type(fill_value) in NUMBERS:
        return kernels.full(sizes(shape), fill_value, dtype)
    return kernels.copy(kernels.broadcast_to(as_tensor(fill_value, dtype), sizes(shape)))


def zeros(shape: Shape, dtype: DType = None) -> Tensor:
    """A tensor of zeros. By default the dtype is `floatx()`."""
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: DType = None) -> Tensor:
    """A tensor of ones. By default the dtype is `floatx()`."""
    return full(shape, 1, dtype)


@op
def full_like(x: Any, fill_value: Any, dtype: DType = None) -> Tensor:
    """A tensor of `fill_value` with the shape of `x`, and by default its dtype."""
    x = as_tensor(x)
    return full(tuple(x.shape), fill_value, dtype or kernels.dtype(x))


@op
def zeros_like(x: Any, dtype: DType = None) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype."""
    return full_like(x, 0, dtype)


@op
def ones_like(x: Any, dtype: DType = None) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype."""
    return full_like(x, 1, dtype)


def _number(x: Any) -> Any:
    if x is None or is_free(x):
        return x
    if kernels.is_tensor(x):
        note_values_read()
    return (as_tensor(x) if is_tracing() and not np.isscalar(x) else as_array(x)).item()


@op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: DType = None) -> Tensor:
    """Values from `start` up to, and not including, `stop`. One number alone is the stop.

    They are `step` apart, by default 1. Ints give int32, and floats `floatx()`.

    >>> ops.arange(1, 10, 3).tolist()
    [1, 4, 7]
    """
    bounds: Any = [_number(n) for n in (start, stop, step)]
    if any(map(is_free, bounds)):
        start, stop = (0, bounds[0]) if stop is None else bounds[:2]
        values = kernels.free_range(start, stop, 1 if step is None else bounds[2])
        return as_tensor(
            values, dtype or ("int32" if kernels.dtype(values) == "int64" else floatx())
        )
    values = np.arange(*bounds)
    return as_tensor(
        values, dtype or ("int32" if values.dtype.kind == "i" else standardize_dtype(None))
    )


@op
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values, and with `retstep` their spacing too."""
    floats = promote(kernels.dtype(as_float(start)), kernels.dtype(as_float(stop)))
    dtype = standardize_dtype(dtype or floats)
    start, stop = as_tensor(start, "float64"), as_tensor(stop, "float64")
    num = checks.integer("linspace", "num", one_size(num), least=0)
    gaps = num - 1 if endpoint else num
    step = elementwise.divide(stop - start, elementwise.maximum(gaps, 1))
    places = spread(arange(num, dtype="float64"), [0], step.ndim + 1)
    values = start + places * step
    values = elementwise.where((places == gaps) & (places > 0), stop, values)
    values = values if dtype in FLOATS else elementwise.floor(values)
    values = kernels.cast(shaping.moveaxis(values, 0, axis), dtype)
    if not retstep:
        return values
    return values, kernels.cast(elementwise.where(gaps > 0, step, np.nan), floats)


@op
def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    """A grid of each vector's values. With "xy" the first runs along columns, with "ij" rows.

    >>> [grid.tolist() for grid in ops.meshgrid([1, 2], [3, 4])]
    [[[1, 2], [1, 2]], [[3, 3], [4, 4]]]
    """
    vectors, axes = [shaping.ravel(vector) for vector in x], list(range(len(x)))
    if checks.choice("meshgrid", "indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(vectors[axis].shape[0] for axis in axes)
    lines = (spread(vector, [axis], len(x)) for vector, axis in zip(vectors, axes, strict=True))
    return [kernels.copy(kernels.broadcast_to(line, shape)) for line in lines]


@op
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Tensor:
    """An `N` by `M` matrix, by default square, with ones `k` places above the main diagonal."""
    rows, columns = _number(N), _number(N if M is None else M)
    if isinstance(rows, float) or isinstance(columns, float):
        raise WrongTypeError(f"eye: got N={N!r} and M={M!r}, expected ints.")
    offsets = arange(columns)[None] - arange(rows)[:, None]
    return kernels.cast(elementwise.equal(offsets, k), standardize_dtype(dtype))


@op
def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Tensor:
    """Each index as a vector of `num_classes` with a 1 at that place, on a new `axis`.

    An index outside the classes gives all zeros.

    >>> ops.one_hot([2, -1], 3).tolist()
    [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """
    checks.unsupported("one_hot", sparse=sparse)
    x = as_indices(x)
    axis = one_axis(axis, x.ndim + 1)
    classes = kernels.reshape(arange(num_classes, dtype="int64"), (-1,) + (1,) * (x.ndim - axis))
    x = kernels.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    return kernels.cast(kernels.binary("equal", x, classes), standardize_dtype(dtype))


@op
def multi_hot(
    inputs: Any, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Tensor:
    """1 for each class that a row of indices names. One outside the classes names none.

    >>> ops.multi_hot([[0, 2, 2]], 4).tolist()
    [[1.0, 0.0, 1.0, 0.0]]
    """
    checks.unsupported("multi_hot", sparse=sparse)
    x = as_indices(inputs)
    if x.ndim in (1, 2) and one_axis(axis, x.ndim + 1) == x.ndim:
        # Counting spares the memory of a one-hot vector for every index.
        ones = kernels.full(tuple(x.shape), 1, "int32")
        found = scattering.row_totals(x, ones, num_classes) > 0
    else:
        found = reductions.any(one_hot(x, num_classes, axis, "bool"), 1 if x.ndim > 1 else 0)
    return kernels.cast(found, standardize_dtype(dtype))
