"""Casts between floats that keep a tensor's mask, and the logits behind it."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Tensor
from kerasish.graph import tags
from kerasish.tensors.convert import as_tensor


def cast(x: Tensor, dtype: str) -> Tensor:
    """The logits are cast too, but never down to 16 bits."""
    y = kernels.cast(x, dtype)
    if y is x:
        return x
    y = tags.with_mask(y, tags.mask_of(x))
    if (activation := tags.activation_of(x)) is None:
        return y
    logits: Any = tags.logits_of(x, activation)
    wide = dtype in dtypes.HALVES and kernels.dtype(logits) not in dtypes.HALVES
    return tags.note_logits(y, activation, logits if wide else kernels.cast(logits, dtype))


def widened(x: Any) -> Tensor:
    """A tensor of at least 32 bits, if it is of floats."""
    x = as_tensor(x)
    return cast(x, "float32") if kernels.dtype(x) in dtypes.HALVES else x


def wide_float(x: Any) -> Tensor:
    """`widened`, with integers and bools as floats too."""
    x = x if kernels.is_tensor(x) else as_tensor(x)
    dtype = kernels.dtype(x)
    if dtype in ("float32", "float64"):
        return x
    return cast(x, "float32" if dtype in dtypes.HALVES else dtypes.at_least_32(dtypes.floatx()))
