"""Matrix products."""

from typing import Any

from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import alike

__all__ = ["einsum", "linear", "matmul"]


@op
def matmul(x1: Any, x2: Any) -> Tensor:
    x1, x2 = alike((x1, x2))
    if not x1.ndim or not x2.ndim or x1.shape[-1] != x2.shape[-2 if x2.ndim > 1 else 0]:
        raise ValueError(
            f"matmul: got shapes {tuple(x1.shape)} and {tuple(x2.shape)}, expected the columns "
            "of the first to match the rows of the second."
        )
    return kernels.matmul(x1, x2)


@op
def einsum(subscripts: str, *operands: Any) -> Tensor:
    return kernels.einsum(subscripts, *alike(operands))


@op
def linear(x: Any, kernel: Any, bias: Any = None) -> Tensor:
    """`x @ kernel + bias` in one kernel, in the dtype of `kernel`."""
    x, kernel = as_tensor(x), as_tensor(kernel)
    if x.dtype != kernel.dtype:
        x = kernels.cast(x, kernels.dtype(kernel))
    return kernels.linear(x, kernel, None if bias is None else as_tensor(bias))
