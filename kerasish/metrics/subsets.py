"""Gives a metric only some positions of a batch, where it cannot be trusted to heed a mask."""

import math
from collections.abc import Iterator

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.losses.left_out import spread
from kerasish.tensors.convert import as_array, as_tensor


def both(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """Where two sets of flags for leading axes both hold. None holds everywhere."""
    if a is None or b is None:
        return b if a is None else a
    a, b = (a, b) if a.ndim >= b.ndim else (b, a)
    return a & kernels.reshape(b, (*b.shape, *[1] * (a.ndim - b.ndim)))


def kept_parts(kept: Tensor, *arrays: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    """Batches that hold just the kept positions of `arrays`, each with how many those are.

    Rows that keep equally many go together. So a sequence stays one row, and each array its rank.
    None passes through.
    """
    flags = as_array(kept).reshape(len(kept), -1)
    lengths = flags.sum(1)
    if flags.all():
        yield flags.size, list(arrays)
        return
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = lengths == length
        places = as_tensor(np.flatnonzero(flags & rows[:, None]))
        inner = kept.shape[1:] if length == flags.shape[1] else (*[1] * (kept.ndim - 2), length)
        shape = int(rows.sum()), *inner
        yield len(places), [x if x is None else _taken(x, kept, places, shape) for x in arrays]


def _taken(x: Tensor, kept: Tensor, places: Tensor, shape: tuple[int, ...]) -> Tensor:
    x = spread(x, kept) if x.ndim < kept.ndim else x
    rest = x.shape[kept.ndim :]
    x = kernels.broadcast_to(x, (*kept.shape, *rest))
    flat = kernels.reshape(x, (math.prod(kept.shape), *rest))
    return kernels.reshape(ops.take(flat, places, 0), (*shape, *rest))
