"""Nonlinearities."""

from typing import Any

from kerasish.backend.fused import Rectifier
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Axes, Tensor
from kerasish.graph import tags
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions
from kerasish.ops.arguments import some_axes
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "elu", "gelu", "leaky_relu", "log_sigmoid", "log_softmax", "logsumexp", "relu", "relu6", "selu",
    "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip


def _in_one_kernel(name: Rectifier, x: Tensor, factor: Any) -> Tensor | None:
    suits = type(factor) in (int, float) and kernels.dtype(x) in dtypes.FLOATS
    return kernels.rectified(name, x, factor) if suits else None


@op
def relu(x: Any) -> Tensor:
    return kernels.unary("relu", as_tensor(x))


@op
def relu6(x: Any) -> Tensor:
    x = as_tensor(x)
    fused = _in_one_kernel("relu6", x, 0)
    return kernels.clip(relu(x), None, 6) if fused is None else fused


@op
def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    x = as_float(x)
    fused = _in_one_kernel("leaky_relu", x, negative_slope)
    return kernels.where(x > 0, x, x * negative_slope) if fused is None else fused


@op
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    x = as_float(x)
    if (fused := _in_one_kernel("elu", x, alpha)) is not None:
        return fused
    return kernels.where(x > 0, x, alpha * kernels.unary("expm1", kernels.clip(x, None, 0.0)))


@op
def selu(x: Any) -> Tensor:
    return elementwise.multiply(elu(x, 1.6732632423543772), 1.0507009873554805)


@op
def gelu(x: Any, approximate: bool = True) -> Tensor:
    return kernels.unary("gelu_tanh" if approximate else "gelu", as_float(x))


@op
def silu(x: Any) -> Tensor:
    return kernels.unary("silu", as_float(x))


@op
def softplus(x: Any) -> Tensor:
    return kernels.unary("softplus", as_float(x))


@op
def log_sigmoid(x: Any) -> Tensor:
    return elementwise.negative(softplus(-as_float(x)))


@op
def sigmoid(x: Any) -> Tensor:
    """A cross-entropy of the result is computed from `x`."""
    x = as_float(x)
    return tags.note_logits(kernels.unary("sigmoid", x), "sigmoid", x)


@op
def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_float(x)
    peak = kernels.stop_gradient(reductions.max(x, axis, True))
    peak = elementwise.where(elementwise.isfinite(peak), peak, 0)
    total = elementwise.log(reductions.sum(elementwise.exp(x - peak), axis, keepdims))
    return elementwise.add(total, kernels.reshape(peak, tuple(total.shape)))


@op
def log_softmax(x: Any, axis: Axes = -1) -> Tensor:
    x = as_float(x)
    axes = some_axes(axis, x.ndim)
    return kernels.log_softmax(x, axes[0]) if len(axes) == 1 else x - logsumexp(x, axes, True)


@op
def softmax(x: Any, axis: Axes = -1) -> Tensor:
    """A cross-entropy of the result is computed from `x`."""
    x = as_float(x)
    axes = some_axes(axis, x.ndim)
    if len(axes) != 1:
        return elementwise.exp(log_softmax(x, axes))
    return tags.note_logits(kernels.softmax(x, axes[0]), f"softmax {axes[0]}", x)
