"""Targets that are masked or weigh nothing. They may be anything, even NaN.

Dropping their values afterwards is not enough: a gradient of 0 times NaN is NaN.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, sizes
from kerasish.base.types import Nest, Tensor
from kerasish.base.value_checks import values_are_readable
from kerasish.graph import tags
from kerasish.tensors.convert import as_tensor

# Who reads the targets: the library's code as class indices or as numbers, or a user's code.
Reader: TypeAlias = Literal["labels", "numbers", "user"]


def spread(flags: Tensor, like: Tensor) -> Tensor | None:
    """`flags`, with axes of size 1 up to the rank of `like`. None unless the leading axes fit."""
    shape = tuple(flags.shape)
    while len(shape) > like.ndim and shape[-1] == 1:
        shape = shape[:-1]
    if len(shape) > like.ndim or not all(map(sizes.may_broadcast, shape, like.shape)):
        return None
    return kernels.reshape(flags, shape + (1,) * (like.ndim - len(shape)))


def weighing(sample_weight: Any) -> Tensor:
    """Where the weights are not 0, without trailing axes of size 1."""
    flags = kernels.cast(as_tensor(sample_weight), "bool")
    while flags.ndim > 1 and flags.shape[-1] == 1:
        flags = flags[..., 0]
    return flags


def may_hold_gaps(y: Tensor) -> bool:
    if kernels.dtype(y) not in dtypes.FLOATS:
        return False
    return not (values_are_readable() and kernels.all_finite([y]))


def _a_real_target(y: Tensor, rank: int) -> Tensor:
    """One of those along the first `rank` axes. A user's function may be undefined at 0 or at 1."""
    rows = ops.reshape(y, (math.prod(y.shape[:rank]), -1))
    best = ops.argmax(ops.sum(ops.isfinite(rows) & (rows != 0), 1) + ops.all(ops.isfinite(rows), 1))
    row = kernels.take_along_axis(rows, ops.reshape(ops.cast(best, "int64"), (1, 1)), 0)
    return ops.reshape(ops.where(ops.isfinite(row), row, 1), y.shape[rank:])


def _filled(flags: Tensor, reader: Reader, dtype: str, y: Any) -> Any:
    if y is None:
        return None
    x = as_tensor(y, dtype if dtype == "float64" and type(y) is np.ndarray else None)
    if sizes.is_empty(x) or (reader != "labels" and not may_hold_gaps(x)):
        return y
    if (kept := spread(flags, x)) is None:
        return y
    filler = kernels.full((), 0, kernels.dtype(x))
    if reader == "labels":
        return kernels.where(kept, x, filler)
    filler = _a_real_target(x, flags.ndim) if reader == "user" else filler
    return kernels.where(kept | ops.isfinite(x), x, filler)


def is_numbers(value: Nest) -> bool:
    """Whether a list is one array written out, and not several."""
    return not isinstance(value, dict) and not any(hasattr(x, "shape") for x in nest.flatten(value))


def values_despite_gaps(
    compute: Callable[[Nest, Nest], Tensor],
    y_true: Nest,
    y_pred: Nest,
    sample_weight: Any,
    reader: Reader,
    dtype: str,
) -> Tensor:
    """`compute(y_true, y_pred)`, with harmless targets where its values are going to be dropped."""

    def without(flags: Tensor, y: Nest) -> Nest:
        return nest.map_leaves(partial(_filled, flags, reader, dtype), y, is_numbers)

    weighs = None if sample_weight is None else weighing(sample_weight)
    mask = tags.mask_of(y_pred)
    filled = y_true
    for flags in weighs, mask:
        filled = filled if flags is None else without(flags, filled)
    values = compute(filled, y_pred)
    if filled is y_true or all(f is None or f.ndim <= values.ndim for f in (weighs, mask)):
        return values
    # It has reduced over the fillers, so they cannot be dropped. It may know what to do with a gap.
    is_by_weight = weighs is not None and weighs.ndim <= values.ndim
    return compute(without(weighs, y_true) if is_by_weight else y_true, y_pred)
