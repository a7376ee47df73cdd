"""Diagonals and triangles. A positive `k` or `offset` is above the main diagonal."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, reductions, shaping
from kerasish.tensors.convert import as_tensor

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


def _kept(x: Tensor, places: Tensor) -> Tensor:
    return elementwise.where(places, x, False)  # Unlike 0, False widens no dtype.


def _offsets(x: Tensor) -> Tensor:
    """The diagonal that each place lies on. A vector stands for each row of a square matrix."""
    if not x.ndim:
        raise ValueError("Got a scalar as the matrix to take a triangle of.")
    rows, columns = x.shape[-min(x.ndim, 2)], x.shape[-1]
    return creation.arange(columns)[None] - creation.arange(rows)[:, None]


@op
def tril(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros above diagonal `k` of its last two axes. A positive `k` keeps more.

    >>> ops.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    x = as_tensor(x)
    return _kept(x, _offsets(x) <= k)


@op
def triu(x: Any, k: int = 0) -> Tensor:
    """`x` with zeros below diagonal `k` of its last two axes. A positive `k` keeps less."""
    x = as_tensor(x)
    return _kept(x, _offsets(x) >= k)


@op
@kept_whole("diagonal")
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal `offset` places above the main one. The two axes go, and it becomes the last."""
    x = shaping.moveaxis(x, (axis1, axis2), (-2, -1))
    rows = np.arange(max(-offset, 0), min(int(x.shape[-2]), int(x.shape[-1]) - offset))
    return kernels.index(x, (..., as_tensor(rows), as_tensor(rows + offset)))


@op
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of the diagonal of `axis1` and `axis2` that lies `offset` above the main one."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


@op
def diag(x: Any, k: int = 0) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector as its diagonal."""
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: got shape {tuple(x.shape)}, expected a vector or a matrix.")
    row = kernels.pad(x, [(max(k, 0), max(-k, 0))], 0)
    return _kept(row, _offsets(row) == k)
