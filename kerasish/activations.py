"""Activation functions."""

from collections.abc import Callable
from typing import Any

from kerasish import ops
from kerasish.backend.convert import as_float
from kerasish.base import registry
from kerasish.base.types import Axes, Identifier, Tensor
from kerasish.graph.op import op

_family = registry.Family("activation", "keras.activations")
serialize = registry.serialize


def get(identifier: Identifier) -> Callable[[Tensor], Tensor]:
    """The activation of that name. None gives `linear`."""
    return _family.get(identifier or linear)


deserialize = _family.deserialize


@_family.register
def linear(x: Tensor) -> Tensor:
    return x


@_family.register
@op
def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """`x` from `threshold` to `max_value`, and `negative_slope * (x - threshold)` below."""
    if negative_slope or threshold:
        x = as_float(x)
        y = ops.where(x <= threshold, negative_slope * (x - threshold), x)
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.clip(y, None, max_value)


@_family.register
@op
def gelu(x: Any, approximate: bool = False) -> Tensor:
    return ops.gelu(x, approximate)


@_family.register
@op
def softmax(x: Any, axis: Axes = -1) -> Tensor:
    return ops.softmax(x, axis)


elu = _family.register(ops.elu)
leaky_relu = _family.register(ops.leaky_relu)
log_softmax = _family.register(ops.log_softmax)
sigmoid = _family.register(ops.sigmoid)
silu = swish = _family.register(ops.silu)
softplus = _family.register(ops.softplus)
tanh = _family.register(ops.tanh)
_family.alias(swish, "swish")
