"""Norms and matrix factorisations. Leading axes are a batch of matrices."""

import math
from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Axes, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.ops import creation, elementwise, reductions, shaping
from kerasish.ops.arguments import alike, some_axes
from kerasish.tensors.convert import as_float

__all__ = ["cholesky", "det", "eigh", "inv", "norm", "qr", "solve", "svd"]

_MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _matrices(owner: str, x: Any, square: bool = True) -> Tensor:
    """Half-precision floats are widened, since no library factorises them."""
    x = as_float(x)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        expected = "square matrices" if square else "at least two axes"
        raise ValueError(f"{owner}: got shape {tuple(x.shape)}, expected {expected}.")
    x = kernels.cast(x, dtypes.promote(kernels.dtype(x), "float32"))
    # The zeros that shapes are inferred from are singular.
    return _identity_like(x) if is_dry_run() else x


def _identity_like(x: Tensor) -> Tensor:
    identity = creation.eye(x.shape[-2], x.shape[-1], dtype=kernels.dtype(x))
    return kernels.broadcast_to(identity, tuple(x.shape))


def _needing(owner: str, quality: str, kernel: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    try:
        return kernel(*tensors)
    except ValueError as error:
        raise ValueError(
            f"{owner}: got a matrix that is not {quality}. If rounding is the cause, add a small "
            "multiple of the identity."
        ) from error


@op
def cholesky(x: Any, upper: bool = False) -> Tensor:
    lower = _needing("cholesky", "positive definite", kernels.cholesky, _matrices("cholesky", x))
    return shaping.swapaxes(lower, -1, -2) if upper else lower


@op
def det(x: Any) -> Tensor:
    return kernels.det(_matrices("det", x))


@op
def eigh(x: Any) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's eigenvalues in ascending order, and its eigenvectors as columns."""
    values, vectors = kernels.eigh(_matrices("eigh", x))
    return values, vectors


@op
def inv(x: Any) -> Tensor:
    x = _matrices("inv", x)
    return _needing("inv", "invertible", kernels.solve, x, _identity_like(x))


@op
def qr(x: Any, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    complete = checks.choice("qr", "mode", mode, ("reduced", "complete")) == "complete"
    q, r = kernels.qr(_matrices("qr", x, square=False), complete)
    return q, r


@op
def solve(a: Any, b: Any) -> Tensor:
    """The `x` for which `a @ x == b`. With fewer axes than `a`, `b` holds vectors."""
    a, b = alike((_matrices("solve", a), b))
    columns = shaping.expand_dims(b, -1) if b.ndim < a.ndim else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        raise ValueError(
            f"solve: got a of shape {tuple(a.shape)} and b of shape {tuple(b.shape)}, expected "
            f"b to have {a.shape[-1]} rows."
        )
    empty = (kernels.full((*m.shape[:-2], 0), False, "bool") for m in (a, columns))
    batch = kernels.binary("logical_or", *empty).shape[:-1]  # Which free sizes have too.
    pair = (kernels.broadcast_to(m, (*batch, *m.shape[-2:])) for m in (a, columns))
    x = _needing("solve", "invertible", kernels.solve, *pair)
    return x[..., 0] if b.ndim < a.ndim else x


@op
def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`u, s, vh` with `x == u @ diag(s) @ vh`, or `s` alone without `compute_uv`."""
    u, s, vh = kernels.svd(_matrices("svd", x, square=False), full_matrices and compute_uv)
    return (u, s, vh) if compute_uv else s


def _vector_norm(x: Tensor, order: float, axes: tuple[int, ...]) -> Tensor:
    if order == 2:
        return elementwise.root(reductions.sum(elementwise.square(x), axes))
    if order == 0:
        return kernels.cast(reductions.count_nonzero(x, axes), kernels.dtype(x))
    if math.isinf(order):
        return (reductions.max if order > 0 else reductions.min)(elementwise.abs(x), axes)
    return elementwise.root(reductions.sum(elementwise.power(abs(x), order), axes), order)


def _matrix_norm(x: Tensor, order: Any, axes: tuple[int, ...]) -> Tensor:
    x = shaping.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return reductions.sum(svd(x, compute_uv=False), -1)
    if abs(order) == 2:
        lengths = svd(x, compute_uv=False)
    else:
        lengths = reductions.sum(abs(x), -2 if abs(order) == 1 else -1)
    return (reductions.max if order > 0 else reductions.min)(lengths, -1)


@op
def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A vector norm over one axis or a matrix norm over two, with NumPy's orders."""
    x = as_float(x)
    dtype, axes = kernels.dtype(x), some_axes(axis, x.ndim)
    x = kernels.cast(x, dtypes.promote(dtype, "float32"))  # Squares soon overflow float16.
    if ord is None or (len(axes) == 2 and ord == "fro"):
        found = _vector_norm(x, 2, axes)
    elif len(axes) == 2:
        found = _matrix_norm(x, checks.choice("norm", "ord", ord, _MATRIX_ORDERS), axes)
    elif len(axes) == 1:
        found = _vector_norm(x, checks.number("norm", "ord", ord, least=-math.inf), axes)
    else:
        raise checks.refuse("norm", "axis", axis, f"one or two axes with ord={ord!r}")
    return kernels.cast(shaping.expand_dims(found, axes) if keepdims else found, dtype)
