"""Activation functions."""

from collections.abc import Callable
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, registry
from kerasish.base.types import Axes, Identifier, Tensor
from kerasish.graph.boundary import call_given, mark_as_op
from kerasish.graph.op import op
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "celu", "deserialize", "elu", "exponential", "gelu", "get", "glu", "hard_shrink",
    "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "leaky_relu", "linear", "log_sigmoid",
    "log_softmax", "mish", "relu", "relu6", "selu", "serialize", "sigmoid", "silu", "soft_shrink",
    "softmax", "softplus", "softsign", "swish", "tanh", "tanh_shrink", "threshold",
]  # fmt: skip

_family = registry.Family("activation", "keras.activations")
serialize = registry.serialize


def get(identifier: Identifier) -> Callable[[Tensor], Tensor]:
    """The activation of that name. None gives `linear`."""
    if identifier == "LeakyReLU" and identifier not in registry.custom_objects():
        # Keras 2 took this layer's name. Its slope is not that of the function `leaky_relu`.
        return registry.namespace("layers").LeakyReLU()
    return _family.get(identifier or linear)


deserialize = _family.deserialize


def apply(identifier: Identifier, x: Tensor) -> Tensor:
    """How a layer calls the activation that it was given."""
    if identifier is linear:
        return x
    return call_given(identifier if callable(identifier) else get(identifier), x)


@_family.register
def linear(x: Tensor) -> Tensor:
    return x


mark_as_op(linear)  # It needs none of an op's conversions.


@_family.register
@op
def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """`x` from `threshold` to `max_value`, and `negative_slope * (x - threshold)` below."""
    if negative_slope or threshold:
        x = as_float(x)
        y = ops.where(x <= threshold, negative_slope * (x - threshold), x)
    elif isinstance(max_value, int | float) and max_value == 6:
        return ops.relu6(x)
    else:
        y = kernels.unary("relu", as_tensor(x))
    return y if max_value is None else ops.clip(y, None, max_value)


@_family.register
@op
def gelu(x: Any, approximate: bool = False) -> Tensor:
    return ops.gelu(x, approximate)


@_family.register
@op
def softmax(x: Any, axis: Axes = -1) -> Tensor:
    return ops.softmax(x, axis)


@_family.register
@op
def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` below."""
    if not alpha:
        raise checks.refuse("celu", "alpha", alpha, "a number other than 0")
    x = as_float(x)
    return ops.where(x > 0, x, alpha * ops.expm1(ops.clip(x, None, 0.0) / alpha))


@_family.register
@op
def exponential(x: Any) -> Tensor:
    return ops.exp(x)


@_family.register
@op
def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half of `axis` times the sigmoid of the second."""
    values, gates = ops.split(as_float(x), 2, axis)
    return values * ops.sigmoid(gates)


@_family.register
@op
def hard_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    """0 within `threshold` of 0, and `x` elsewhere."""
    return ops.where(ops.abs(x) <= threshold, 0, x)


@_family.register
@op
def soft_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `threshold`, stopping there."""
    return ops.subtract(x, ops.clip(x, -threshold, threshold))


@_family.register
@op
def tanh_shrink(x: Any) -> Tensor:
    return ops.subtract(x, ops.tanh(x))


@_family.register
@op
def hard_sigmoid(x: Any) -> Tensor:
    """A line from 0 at -3 to 1 at 3."""
    return ops.divide(ops.relu6(as_float(x) + 3), 6)


@_family.register
@op
def hard_silu(x: Any) -> Tensor:
    return ops.multiply(x, hard_sigmoid(x))


@_family.register
@op
def hard_tanh(x: Any) -> Tensor:
    return ops.clip(x, -1, 1)


@_family.register
@op
def mish(x: Any) -> Tensor:
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


@_family.register
@op
def softsign(x: Any) -> Tensor:
    return ops.divide(x, ops.abs(x) + 1)


@_family.register
@op
def threshold(x: Any, threshold: float, default_value: float) -> Tensor:
    """`x` above `threshold`, and `default_value` elsewhere."""
    return ops.where(ops.less_equal(x, threshold), default_value, x)


hard_swish = hard_silu
elu = _family.register(ops.elu)
log_sigmoid = _family.register(ops.log_sigmoid)
relu6 = _family.register(ops.relu6)
selu = _family.register(ops.selu)
leaky_relu = _family.register(ops.leaky_relu)
log_softmax = _family.register(ops.log_softmax)
sigmoid = _family.register(ops.sigmoid)
silu = swish = _family.register(ops.silu)
softplus = _family.register(ops.softplus)
tanh = _family.register(ops.tanh)
_family.alias(swish, "swish")
_family.alias(hard_swish, "hard_swish")
