"""Norms and matrix factorisations. Leading axes are a batch of matrices."""

import math
import sys
from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, registry
from kerasish.base.errors import WrongTypeError
from kerasish.base.types import Axes, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, diagonals, elementwise, products, reductions, shaping
from kerasish.ops.arguments import alike, some_axes
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "cholesky", "cholesky_inverse", "det", "eig", "eigh", "inv", "logdet", "lstsq", "lu_factor",
    "matrix_power", "matrix_rank", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular",
    "svd",
]  # fmt: skip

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
    """The lower triangle `l` for which `l @ l.T` is the symmetric, positive definite `x`.

    `upper` gives its transpose.

    >>> ops.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    lower = _needing("cholesky", "positive definite", kernels.cholesky, _matrices("cholesky", x))
    return shaping.swapaxes(lower, -1, -2) if upper else lower


@op
def det(x: Any) -> Tensor:
    """The determinant of each square matrix in the last two axes."""
    return kernels.det(_matrices("det", x))


@op
def eigh(x: Any) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's eigenvalues in ascending order, and its eigenvectors as columns."""
    values, vectors = kernels.eigh(_matrices("eigh", x))
    return values, vectors


@op
def inv(x: Any) -> Tensor:
    """The inverse of each square matrix in the last two axes. A singular one is an error."""
    x = _matrices("inv", x)
    return _needing("inv", "invertible", kernels.solve, x, _identity_like(x))


@op
def qr(x: Any, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """`q` with orthonormal columns and upper triangular `r`, whose product is `x`.

    For an `(m, n)` matrix `q` has `min(m, n)` columns, or `m` with `mode="complete"`.
    """
    complete = checks.choice("qr", "mode", mode, ("reduced", "complete")) == "complete"
    q, r = kernels.qr(_matrices("qr", x, square=False), complete)
    return q, r


def _solved(owner: str, kernel: Callable[..., Tensor], a: Tensor, b: Any) -> Tensor:
    a, b = alike((a, b))
    columns = shaping.expand_dims(b, -1) if b.ndim < a.ndim else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"{owner}: got a of shape {tuple(a.shape)} and b of shape {tuple(b.shape)}, expected "
            f"b to have {a.shape[-2]} rows."
        )
    empty = (kernels.full((*m.shape[:-2], 0), False, "bool") for m in (a, columns))
    batch = elementwise.logical_or(*empty).shape[:-1]  # Which free sizes have too.
    pair = (kernels.broadcast_to(m, (*batch, *m.shape[-2:])) for m in (a, columns))
    x = _needing(owner, "invertible", kernel, *pair)
    return x[..., 0] if b.ndim < a.ndim else x


@op
def solve(a: Any, b: Any) -> Tensor:
    """The `x` for which `a @ x == b`. With fewer axes than `a`, `b` holds vectors."""
    return _solved("solve", kernels.solve, _matrices("solve", a), b)


@op
def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    """`solve`, for the upper or the lower triangle of `a`."""
    a = _matrices(owner := "solve_triangular", a)
    check(diagonals.diagonal(a, 0, -2, -1) != 0, f"{owner}: got a 0 on the diagonal of a.")
    return _solved(owner, lambda a, b: kernels.solve_triangular(a, b, bool(lower)), a, b)


@op
def cholesky_inverse(x: Any, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    x = _matrices("cholesky_inverse", x)
    lower = shaping.swapaxes(x, -1, -2) if upper else x
    inverse = solve_triangular(lower, _identity_like(x), lower=True)
    return kernels.matmul(shaping.swapaxes(inverse, -1, -2), inverse)


def _rounding_error(x: Tensor) -> float:
    """Of the singular values, as a share of the greatest."""
    return max(x.shape[-2:]) * (sys.float_info.epsilon if kernels.dtype(x) == "float64" else 2**-23)


@op
@kept_whole("pinv")
def pinv(x: Any, rcond: float | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the greatest count as 0."""
    x = _matrices("pinv", x, square=False)
    return kernels.pinv(x, _rounding_error(x) if rcond is None or rcond < 0 else float(rcond))


@op
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Tensor:
    """The shortest `x` that brings `a @ x` nearest to `b`. For `rcond`, see `pinv`."""
    a = _matrices("lstsq", a, square=False)
    return _solved("lstsq", lambda a, b: kernels.matmul(pinv(a, rcond), b), a, b)


@op
def matrix_rank(x: Any, tol: float | None = None) -> Tensor:
    """How many singular values exceed `tol`, which by default is their rounding error."""
    x = _matrices("matrix_rank", x, square=False)
    values = svd(kernels.stop_gradient(x), compute_uv=False)
    least = values[..., :1] * _rounding_error(x) if tol is None else shaping.expand_dims(tol, -1)
    return reductions.count_nonzero(elementwise.greater(values, least), -1)


@op
def matrix_power(x: Any, n: int) -> Tensor:
    """The product of `n` copies of a matrix, or for a negative `n` of its inverse."""
    if not checks.is_int(n):
        raise WrongTypeError(f"matrix_power: got n={n!r}, expected an int.")
    _matrices("matrix_power", x)
    x = inv(x) if n < 0 else as_tensor(x)
    y = kernels.copy(x if n else _identity_like(x))
    for bit in f"{abs(n):b}"[1:]:
        y = products.matmul(y, y)
        y = products.matmul(y, x) if bit == "1" else y
    return y


@op
def eig(x: Any) -> tuple[Tensor, Tensor]:
    """Any square matrix's eigenvalues, and its eigenvectors as columns. Both are complex."""
    x = _matrices("eig", x)
    check(elementwise.isfinite(x), "eig: got a matrix with a NaN or an infinity.")
    values, vectors = kernels.eig(x)
    return values, vectors


@op
def lu_factor(x: Any) -> tuple[Tensor, Tensor]:
    """Both triangular factors in one matrix, and the row that each row was swapped with."""
    return kernels.lu_factor(_matrices("lu_factor", x, square=False))


@op
def slogdet(x: Any) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its size."""
    sign, logarithm = kernels.slogdet(_matrices("slogdet", x))
    return sign, logarithm


@op
def logdet(x: Any) -> Tensor:
    """The logarithm of the determinant, or NaN where that is negative."""
    sign, logarithm = slogdet(x)
    return elementwise.where(sign < 0, math.nan, logarithm)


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


def __getattr__(name: str) -> Any:
    if name == "jvp":  # Keras has it here too.
        return registry.namespace("ops").jvp
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
