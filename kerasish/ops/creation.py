"""New tensors."""

from typing import Any

import numpy as np

from kerasish.backend.convert import as_array, as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.dtypes import standardize_dtype
from kerasish.base.types import DType, Shape, Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import NUMBERS, one_axis, sizes

__all__ = [
    "arange", "eye", "full", "full_like", "one_hot", "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip


@op
def full(shape: Shape, fill_value: Any, dtype: DType = None) -> Tensor:
    dtype = standardize_dtype(dtype)
    if type(fill_value) in NUMBERS:
        return kernels.full(sizes(shape), fill_value, dtype)
    return kernels.copy(kernels.broadcast_to(as_tensor(fill_value, dtype), sizes(shape)))


def zeros(shape: Shape, dtype: DType = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: DType = None) -> Tensor:
    return full(shape, 1, dtype)


@op
def full_like(x: Any, fill_value: Any, dtype: DType = None) -> Tensor:
    x = as_tensor(x)
    return full(tuple(x.shape), fill_value, dtype or kernels.dtype(x))


@op
def zeros_like(x: Any, dtype: DType = None) -> Tensor:
    return full_like(x, 0, dtype)


@op
def ones_like(x: Any, dtype: DType = None) -> Tensor:
    return full_like(x, 1, dtype)


@op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: DType = None) -> Tensor:
    bounds: Any = [n if n is None else as_array(n).item() for n in (start, stop, step)]
    values = np.arange(*bounds)
    return as_tensor(
        values, dtype or ("int32" if values.dtype.kind == "i" else standardize_dtype(None))
    )


@op
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = None) -> Tensor:
    return as_tensor(np.eye(N, M, k, "uint8"), standardize_dtype(dtype))


@op
def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: DType = None, sparse: bool = False
) -> Tensor:
    """An index outside the classes gives all zeros."""
    checks.unsupported("one_hot", sparse=sparse)
    x = as_tensor(x, "int64")
    axis = one_axis(axis, x.ndim + 1)
    classes = kernels.reshape(arange(num_classes, dtype="int64"), (-1,) + (1,) * (x.ndim - axis))
    x = kernels.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    return kernels.cast(kernels.binary("equal", x, classes), standardize_dtype(dtype))
