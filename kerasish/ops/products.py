"""Matrix products."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise, shaping
from kerasish.ops.arguments import alike, some_axes, spread
from kerasish.tensors.convert import as_tensor

__all__ = [
    "cross", "dot", "einsum", "inner", "kron", "linear", "matmul", "outer", "tensordot", "vdot",
]  # fmt: skip


@op
def matmul(x1: Any, x2: Any) -> Tensor:
    """The matrix product over the last two axes. The other axes broadcast.

    A vector counts as a row if it comes first, and as a column if second. int8 gives int32.
    """
    x1, x2 = alike((x1, x2))
    if not x1.ndim or not x2.ndim or x1.shape[-1] != x2.shape[-2 if x2.ndim > 1 else 0]:
        raise ValueError(
            f"matmul: got shapes {tuple(x1.shape)} and {tuple(x2.shape)}, expected the columns "
            "of the first to match the rows of the second."
        )
    if kernels.dtype(x1) == "int8":  # Sums of products would overflow.
        x1, x2 = kernels.cast(x1, "int32"), kernels.cast(x2, "int32")
    return kernels.matmul(x1, x2)


@op
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    """Sums products over a pair of axis lists, or the last `axes` of `x1` and first of `x2`.

    >>> tuple(ops.tensordot(np.ones((2, 3, 4)), np.ones((3, 5)), axes=([1], [0])).shape)
    (2, 4, 5)
    """
    x1, x2 = alike((x1, x2))
    first, second = (range(-axes, 0), range(axes)) if checks.is_int(axes) else axes
    summed1, summed2 = some_axes(first, x1.ndim), some_axes(second, x2.ndim)
    inner = [x1.shape[i] for i in summed1]
    if inner != [x2.shape[i] for i in summed2]:
        raise ValueError(
            f"Got shapes {tuple(x1.shape)} and {tuple(x2.shape)} in a product, expected equal "
            f"sizes at axes {summed1} of the first and {summed2} of the second."
        )
    kept1 = [i for i in range(x1.ndim) if i not in summed1]
    kept2 = [i for i in range(x2.ndim) if i not in summed2]
    rows, columns = [x1.shape[i] for i in kept1], [x2.shape[i] for i in kept2]
    x1, x2 = kernels.transpose(x1, (*kept1, *summed1)), kernels.transpose(x2, (*summed2, *kept2))
    x1 = kernels.reshape(x1, (math.prod(rows), math.prod(inner)))
    x2 = kernels.reshape(x2, (math.prod(inner), math.prod(columns)))
    return kernels.reshape(kernels.matmul(x1, x2), (*rows, *columns))


@op
def dot(x1: Any, x2: Any) -> Tensor:
    """Sums over the last axis of `x1` and the last but one of `x2`, as NumPy does."""
    x1, x2 = alike((x1, x2))
    if not x1.ndim or not x2.ndim:
        return kernels.binary("multiply", x1, x2)
    return tensordot(x1, x2, (-1, max(x2.ndim - 2, 0)))


@op
def inner(x1: Any, x2: Any) -> Tensor:
    """Sums over the last axis of both."""
    x1, x2 = alike((x1, x2))
    return tensordot(x1, x2, (-1, -1) if x1.ndim and x2.ndim else 0)


@op
def vdot(x1: Any, x2: Any) -> Tensor:
    """The product of both as vectors. The first is conjugated."""
    x1, x2 = map(shaping.ravel, alike((x1, x2)))
    return dot(kernels.special("conj", x1) if kernels.dtype(x1) in dtypes.COMPLEX else x1, x2)


@op
def kron(x1: Any, x2: Any) -> Tensor:
    """A block for each element of `x1`, which is `x2` times that element."""
    x1, x2 = alike((x1, x2))
    rank = 2 * max(x1.ndim, x2.ndim)
    a, b = (spread(x, range(rank + i - 2 * x.ndim, rank, 2), rank) for i, x in enumerate((x1, x2)))
    y = kernels.binary("multiply", a, b)
    return kernels.reshape(y, tuple(y.shape[i] * y.shape[i + 1] for i in range(0, rank, 2)))


@op
def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """Of vectors of 3 numbers, or of 2 with a 0 added. For two of 2, it is the last number alone.

    The vectors lie along `axisa`, `axisb` and, in the result, `axisc`. `axis` sets all three.
    """
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x1, x2 = alike((x1, x2))
    a, b = shaping.moveaxis(x1, axisa, -1), shaping.moveaxis(x2, axisb, -1)
    if (lengths := {a.shape[-1], b.shape[-1]}) - {2, 3}:
        raise ValueError(f"cross: got vectors of {sorted(lengths)} numbers, expected 2 or 3.")
    a, b = (kernels.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])], 0) for x in (a, b))
    ahead, behind = (..., [1, 2, 0]), (..., [2, 0, 1])
    y = elementwise.multiply(a[ahead], b[behind]) - a[behind] * b[ahead]
    return y[..., 2] if lengths == {2} else shaping.moveaxis(y, -1, axisc)


@op
def outer(x1: Any, x2: Any) -> Tensor:
    """The matrix of each element of `x1` times each of `x2`. Both are flattened."""
    x1, x2 = alike((x1, x2))
    return kernels.binary("multiply", kernels.reshape(x1, (-1, 1)), kernels.reshape(x2, (1, -1)))


@op
def einsum(subscripts: str, *operands: Any) -> Tensor:
    """Multiplies the operands, and sums over the letters that the result does not have.

    `subscripts` has a letter for each axis, and `...` for any number of them.

    >>> ops.einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0]).tolist()
    [21.0, 43.0]
    """
    return kernels.einsum(subscripts, *alike(operands))


@op
def linear(x: Any, kernel: Any, bias: Any = None) -> Tensor:
    """`x @ kernel + bias` in one kernel, in the dtype of `kernel`."""
    x, kernel = as_tensor(x), as_tensor(kernel)
    if x.dtype != kernel.dtype:
        x = kernels.cast(x, kernels.dtype(kernel))
    return kernels.linear(x, kernel, None if bias is None else as_tensor(bias))
