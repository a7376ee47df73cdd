"""Nonlinearities."""

from typing import Any

from kerasish.backend.fused import Rectifier
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.types import Axes, Tensor
from kerasish.graph import tags
from kerasish.graph.op import op
from kerasish.ops import creation, elementwise, ordering, reductions, shaping
from kerasish.ops.arguments import along, some_axes, spread
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "celu", "elu", "gelu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish",
    "hard_tanh", "leaky_relu", "log_sigmoid", "log_softmax", "logsumexp", "relu", "relu6", "selu",
    "sigmoid", "silu", "soft_shrink", "softmax", "softplus", "softsign", "sparse_plus",
    "sparse_sigmoid", "sparsemax", "squareplus", "swish", "tanh_shrink", "threshold",
]  # fmt: skip


def _in_one_kernel(name: Rectifier, x: Tensor, factor: Any) -> Tensor | None:
    suits = type(factor) in (int, float) and kernels.dtype(x) in dtypes.FLOATS
    return kernels.rectified(name, x, factor) if suits else None


@op
def relu(x: Any) -> Tensor:
    """`max(x, 0)`."""
    return kernels.unary("relu", as_tensor(x))


@op
def relu6(x: Any) -> Tensor:
    """`x` kept between 0 and 6."""
    x = as_tensor(x)
    fused = _in_one_kernel("relu6", x, 0)
    return kernels.clip(relu(x), None, 6) if fused is None else fused


@op
def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    """`x` above 0, and `negative_slope * x` below."""
    x = as_float(x)
    fused = _in_one_kernel("leaky_relu", x, negative_slope)
    return kernels.where(x > 0, x, x * negative_slope) if fused is None else fused


@op
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    x = as_float(x)
    if (fused := _in_one_kernel("elu", x, alpha)) is not None:
        return fused
    return kernels.where(x > 0, x, alpha * kernels.unary("expm1", kernels.clip(x, None, 0.0)))


@op
def selu(x: Any) -> Tensor:
    """About `1.0507 * elu(x, 1.6733)`, which keeps a mean of 0 and a variance of 1."""
    return elementwise.multiply(elu(x, 1.6732632423543772), 1.0507009873554805)


@op
def gelu(x: Any, approximate: bool = True) -> Tensor:
    """`x` times the standard normal's probability below `x`. `approximate` uses a tanh for that."""
    return kernels.unary("gelu_tanh" if approximate else "gelu", as_float(x))


@op
def silu(x: Any) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return kernels.unary("silu", as_float(x))


@op
def softplus(x: Any) -> Tensor:
    """`log(1 + exp(x))`, a smooth `relu`."""
    return kernels.unary("softplus", as_float(x))


@op
def log_sigmoid(x: Any) -> Tensor:
    """`log(sigmoid(x))`, which stays finite for very negative `x`."""
    return elementwise.negative(softplus(-as_float(x)))


@op
def sigmoid(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`. A cross-entropy of the result is computed from `x`, for accuracy."""
    x = as_float(x)
    return tags.note_logits(kernels.unary("sigmoid", x), "sigmoid", x)


@op
def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`, or over everything, without overflow.

    >>> round(float(ops.logsumexp([1000.0, 1000.0])), 2)
    1000.69
    """
    x = as_float(x)
    peak = kernels.stop_gradient(reductions.max(x, axis, True))
    peak = elementwise.where(elementwise.isfinite(peak), peak, 0)
    total = elementwise.log(reductions.sum(elementwise.exp(x - peak), axis, keepdims))
    return elementwise.add(total, kernels.reshape(peak, tuple(total.shape)))


@op
def log_softmax(x: Any, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`, which stays finite where a probability would round to 0."""
    x = as_float(x)
    axes = some_axes(axis, x.ndim)
    return kernels.log_softmax(x, axes[0]) if len(axes) == 1 else x - logsumexp(x, axes, True)


@op
def softmax(x: Any, axis: Axes = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` over `axis`. A cross-entropy of the result is computed from `x`."""
    x = as_float(x)
    axes = some_axes(axis, x.ndim)
    if len(axes) != 1:
        return elementwise.exp(log_softmax(x, axes))
    return tags.note_logits(kernels.softmax(x, axes[0]), f"softmax {axes[0]}", x)


@op
def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` below."""
    if not alpha:
        raise checks.refuse("celu", "alpha", alpha, "a number other than 0")
    x = as_float(x)
    return elementwise.where(
        x > 0, x, alpha * elementwise.expm1(elementwise.clip(x, None, 0.0) / alpha)
    )


@op
def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half of `axis` times the sigmoid of the second."""
    values, gates = shaping.split(as_float(x), 2, axis)
    return values * sigmoid(gates)


@op
def hard_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    """0 within `threshold` of 0, and `x` elsewhere."""
    return elementwise.where(elementwise.abs(x) <= threshold, 0, x)


@op
def soft_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `threshold`, stopping there."""
    return elementwise.subtract(x, elementwise.clip(x, -threshold, threshold))


@op
def tanh_shrink(x: Any) -> Tensor:
    """`x - tanh(x)`."""
    return elementwise.subtract(x, elementwise.tanh(x))


@op
def hard_sigmoid(x: Any) -> Tensor:
    """A line from 0 at -3 to 1 at 3."""
    return elementwise.divide(relu6(as_float(x) + 3), 6)


@op
def hard_silu(x: Any) -> Tensor:
    """`x * hard_sigmoid(x)`, also called hard swish."""
    return elementwise.multiply(x, hard_sigmoid(x))


@op
def hard_tanh(x: Any) -> Tensor:
    """`x` kept between -1 and 1."""
    return elementwise.clip(x, -1, 1)


@op
def softsign(x: Any) -> Tensor:
    """`x / (abs(x) + 1)`."""
    return elementwise.divide(x, elementwise.abs(x) + 1)


@op
def threshold(x: Any, threshold: float, default_value: float) -> Tensor:
    """`x` above `threshold`, and `default_value` elsewhere."""
    return elementwise.where(elementwise.less_equal(x, threshold), default_value, x)


@op
def sparse_plus(x: Any) -> Tensor:
    """0 below -1, `x` above 1, and a parabola between."""
    x = as_float(x)
    return elementwise.where(x < 1, elementwise.square(kernels.clip(x, -1, 1) + 1) / 4, x)


@op
def sparse_sigmoid(x: Any) -> Tensor:
    """A line from 0 at -1 to 1 at 1."""
    return elementwise.divide(kernels.clip(as_float(x), -1, 1) + 1, 2)


@op
def squareplus(x: Any, b: Any = 4) -> Tensor:
    """`(x + sqrt(x ** 2 + b)) / 2`."""
    x = as_float(x)
    return elementwise.divide(x + elementwise.root(elementwise.add(x * x, b)), 2)


@op
def sparsemax(x: Any, axis: int = -1) -> Tensor:
    """The probabilities that are nearest to `x`. Unlike those of `softmax`, many are exactly 0.

    >>> ops.sparsemax([1.0, 0.5, -2.0]).tolist()
    [0.75, 0.25, 0.0]
    """
    x, axis = along(as_float(x), axis)
    x = x - kernels.stop_gradient(reductions.max(x, axis, True))
    counts = spread(creation.arange(1, x.shape[axis] + 1), [axis], x.ndim)
    # For each count, the level above which that many of the greatest values sum to 1.
    levels = elementwise.divide(reductions.cumsum(-ordering.sort(-x, axis), axis) - 1, counts)
    return relu(x - reductions.max(levels, axis, True))


swish, hard_swish = silu, hard_silu
