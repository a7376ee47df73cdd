"""Conversions, and facts about a tensor."""

import math
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, text
from kerasish.base.context import context
from kerasish.base.dtypes import HALVES, INTEGERS, standardize_dtype
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import as_indices
from kerasish.tensors import originals
from kerasish.tensors.convert import as_array, as_tensor

__all__ = [
    "array", "cast", "convert_to_numpy", "convert_to_tensor", "copy", "dtype", "is_tensor",
    "ndim", "shape", "size", "stop_gradient",
]  # fmt: skip


@op
def convert_to_tensor(
    x: Any, dtype: DType = None, sparse: Any = None, ragged: Any = None
) -> Tensor:
    """Arrays are copied. Without `dtype`, float64 arrays and Python floats become `floatx()`.

    Strings become an array, which the layers for text take.
    """
    checks.unsupported("convert_to_tensor", sparse=sparse, ragged=ragged)
    is_on_host = isinstance(x, str | bytes | list | tuple | np.ndarray)
    if is_on_host and dtype in (None, "string") and (strings := text.as_text(x)) is not None:
        return strings.copy()
    return as_tensor(x, dtype)


def convert_to_numpy(x: Any) -> np.ndarray:
    """A copy of the values."""
    return np.array(as_array(x))


@op
def array(x: Any, dtype: DType = None) -> Tensor:
    """`x` as a tensor. Without `dtype`, float64 arrays and Python floats become `floatx()`."""
    return as_tensor(x, dtype)


@op
def cast(x: Any, dtype: DType) -> Tensor:
    """`x` in another dtype. Floats become integers by dropping the fraction."""
    dtype = standardize_dtype(dtype)
    if dtype in INTEGERS and context.autocast:  # A 16-bit layer may have narrowed its ids.
        x = as_indices(x) if kernels.is_tensor(x) and kernels.dtype(x) in HALVES else x
    elif dtype not in HALVES:
        x = originals.exact(x)
    return as_tensor(x, dtype)


@op
def copy(x: Any) -> Tensor:
    """A tensor of the same values with memory of its own. Gradients flow through it."""
    return kernels.copy(as_tensor(x))


@op
def stop_gradient(variable: Any) -> Tensor:
    """The same values, through which no gradient flows. Those of a variable are copied."""
    cut = kernels.stop_gradient(x := as_tensor(variable))
    keeps_changing = hasattr(variable, "assign") or kernels.is_of_weight(x)
    return kernels.copy(cut) if keeps_changing else cut


def is_tensor(x: object) -> bool:
    """Whether `x` is a tensor of the backend, which a variable or a symbolic tensor is not."""
    return kernels.is_tensor(x)


def shape(x: Any) -> tuple[Any, ...]:
    """A tuple of ints, with None for a free size of a symbolic tensor."""
    return tuple(x.shape if hasattr(x, "shape") else as_tensor(x).shape)


def ndim(x: Any) -> int:
    """The number of axes."""
    return len(shape(x))


@op
def size(x: Any) -> Tensor:
    """The number of elements, as a scalar tensor."""
    return as_tensor(math.prod(shape(x)))


def dtype(x: Any) -> str:
    """The name of the dtype, such as "float32"."""
    return standardize_dtype(x.dtype if hasattr(x, "dtype") else as_tensor(x).dtype)
