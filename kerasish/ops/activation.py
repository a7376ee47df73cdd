"""Nonlinearities."""

import math
from typing import Any

from kerasish.backend.convert import as_float, as_tensor
from kerasish.backend.selection import kernels
from kerasish.base.types import Axes, Tensor
from kerasish.graph import tags
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions
from kerasish.ops.arguments import some_axes

__all__ = [
    "elu", "gelu", "leaky_relu", "log_softmax", "logsumexp", "relu", "sigmoid", "silu", "softmax",
    "softplus",
]  # fmt: skip


@op
def relu(x: Any) -> Tensor:
    return kernels.unary("relu", as_tensor(x))


@op
def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    x = as_float(x)
    return kernels.where(x > 0, x, x * negative_slope)


@op
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    x = as_float(x)
    return kernels.where(x > 0, x, alpha * kernels.unary("expm1", kernels.clip(x, None, 0.0)))


@op
def gelu(x: Any, approximate: bool = True) -> Tensor:
    x = as_float(x)
    if approximate:
        return 0.5 * x * (1 + elementwise.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + elementwise.erf(x / math.sqrt(2)))


@op
def silu(x: Any) -> Tensor:
    x = as_float(x)
    return x * kernels.unary("sigmoid", x)


@op
def softplus(x: Any) -> Tensor:
    return kernels.unary("softplus", as_float(x))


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
    return total + kernels.reshape(peak, tuple(total.shape))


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
