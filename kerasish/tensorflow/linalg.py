"""`tf.linalg`."""

from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import TABLE, alike, ints, tensor
from kerasish.tensorflow.arrays import eye, global_norm
from kerasish.tensorflow.tensors import from_table, offered_in, operation

globals().update(from_table("linalg", "l2_normalize matmul matrix_transpose norm tensordot"))
_turned = TABLE["matrix_transpose"]


def _matrices(x: Any, adjoint: bool) -> Tensor:
    return _turned(x, True) if adjoint else tensor(x)


def _offsets(x: Tensor) -> Tensor:
    """Each place's diagonal."""
    return ops.arange(x.shape[-1])[None] - ops.arange(x.shape[-2])[:, None]


@operation("linalg")
def einsum(equation: str, *inputs: Any, optimize: str = "greedy") -> Tensor:
    return TABLE["einsum"](inputs, equation)


@operation("linalg")
def adjoint(matrix: Any) -> Tensor:
    return _matrices(matrix, True)


@operation("linalg")
def matvec(a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False) -> Tensor:
    a, b = alike(a, b)
    return TABLE["matmul"](a, b[..., None], transpose_a, adjoint_a=adjoint_a)[..., 0]


@operation("linalg")
def band_part(input: Any, num_lower: Any, num_upper: Any) -> Tensor:
    x, (lower, upper) = tensor(input), alike(num_lower, num_upper)
    kept = ((lower < 0) | (_offsets(x) >= -lower)) & ((upper < 0) | (_offsets(x) <= upper))
    return ops.where(kept, x, False)


@operation("linalg")
def diag(diagonal: Any, *, k: int = 0, padding_value: Any = 0) -> Tensor:
    x = tensor(diagonal)
    row = ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(k, 0), max(-k, 0))])
    places = ops.eye(row.shape[-1], k=k, dtype="bool")
    return ops.where(places, row[..., None, :], tensor(padding_value, x.dtype))


@operation("linalg")
def diag_part(input: Any, *, k: int = 0) -> Tensor:
    return ops.diagonal(input, k, -2, -1)


@operation("linalg")
def set_diag(input: Any, diagonal: Any) -> Tensor:
    x, values = alike(input, diagonal)
    is_wide = x.shape[-1] > x.shape[-2]
    return ops.where(_offsets(x) == 0, values[..., None] if is_wide else values[..., None, :], x)


@operation("linalg")
def tensor_diag(diagonal: Any) -> Tensor:
    return ops.reshape(ops.diag(ops.ravel(diagonal)), (*ops.shape(diagonal),) * 2)


@operation("linalg")
def tensor_diag_part(input: Any) -> Tensor:
    half = ops.shape(input)[: ops.ndim(input) // 2]
    flat = ops.ravel(input)
    return ops.reshape(flat[:: round(flat.shape[0] ** 0.5) + 1], half)


@operation("linalg")
def trace(x: Any) -> Tensor:
    return ops.trace(x, 0, -2, -1)


@operation("linalg")
def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None) -> tuple[Tensor, Tensor]:
    length = TABLE["norm"](tensor, ord, axis, True)
    return ops.divide(tensor, length), length


@operation("linalg")
def cross(a: Any, b: Any) -> Tensor:
    a, b = alike(a, b)
    return ops.roll(a * ops.roll(b, -1, -1) - ops.roll(a, -1, -1) * b, -1, -1)


@operation("linalg")
def cholesky(input: Any) -> Tensor:
    return ops.linalg.cholesky(input)


@operation("linalg")
def det(input: Any) -> Tensor:
    return ops.linalg.det(input)


@operation("linalg")
def slogdet(input: Any) -> tuple[Tensor, Tensor]:
    return ops.linalg.slogdet(input)


@operation("linalg")
def logdet(matrix: Any) -> Tensor:
    return 2 * ops.sum(ops.log(diag_part(cholesky(matrix))), -1)


@operation("linalg")
def inv(input: Any, adjoint: bool = False) -> Tensor:
    return ops.linalg.inv(_matrices(input, adjoint))


@operation("linalg")
def pinv(a: Any, rcond: Any = None) -> Tensor:
    x = tensor(a)
    spacing = 2.0 ** (-52 if kernels.dtype(x) == "float64" else -23)
    return ops.linalg.pinv(x, 10 * max(x.shape[-2:]) * spacing if rcond is None else ints(rcond))


@operation("linalg")
def matrix_rank(a: Any, tol: Any = None) -> Tensor:
    return ops.cast(ops.linalg.matrix_rank(a, ints(tol)), "int32")


@operation("linalg")
def solve(matrix: Any, rhs: Any, adjoint: bool = False) -> Tensor:
    a, b = alike(matrix, rhs)
    return ops.linalg.solve(_matrices(a, adjoint), b[(None,) * (a.ndim - b.ndim)])


@operation("linalg")
def triangular_solve(matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False) -> Tensor:
    return solve((ops.tril if lower else ops.triu)(matrix), rhs, adjoint)


@operation("linalg")
def cholesky_solve(chol: Any, rhs: Any) -> Tensor:
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@operation("linalg")
def lstsq(matrix: Any, rhs: Any, l2_regularizer: float = 0.0, fast: bool = True) -> Tensor:
    a, b = alike(matrix, rhs)
    if not (fast and l2_regularizer):
        return ops.matmul(pinv(a), b)
    ridge = l2_regularizer * ops.eye(a.shape[-1], dtype=a.dtype)
    return solve(ops.matmul(adjoint(a), a) + ridge, ops.matmul(adjoint(a), b))


@operation("linalg")
def eigh(tensor: Any) -> tuple[Tensor, Tensor]:
    return ops.linalg.eigh(tensor)


@operation("linalg")
def eigvalsh(tensor: Any) -> Tensor:
    return ops.linalg.eigh(tensor)[0]


@operation("linalg")
def eig(tensor: Any) -> tuple[Tensor, Tensor]:
    return ops.linalg.eig(tensor)


@operation("linalg")
def eigvals(tensor: Any) -> Tensor:
    return eig(tensor)[0]


@operation("linalg")
def qr(input: Any, full_matrices: bool = False) -> tuple[Tensor, Tensor]:
    return ops.linalg.qr(input, "complete" if full_matrices else "reduced")


@operation("linalg")
def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """`s, u, v`, with `tensor == u @ diag(s) @ transpose(v)`."""
    found = ops.linalg.svd(tensor, full_matrices, compute_uv)
    return (found[1], found[0], adjoint(found[2])) if compute_uv else found


__all__ = ["eye", "global_norm", *offered_in(globals(), "linalg")]
