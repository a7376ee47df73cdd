"""Activation functions."""

from collections.abc import Callable
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import registry
from kerasish.base.types import Axes, Identifier, Tensor
from kerasish.graph.boundary import call_given, mark_as_op
from kerasish.graph.op import op
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "celu", "deserialize", "elu", "exponential", "gelu", "get", "glu", "hard_shrink",
    "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "leaky_relu", "linear", "log_sigmoid",
    "log_softmax", "mish", "relu", "relu6", "selu", "serialize", "sigmoid", "silu", "soft_shrink",
    "softmax", "softplus", "softsign", "sparse_plus", "sparse_sigmoid", "sparsemax", "squareplus",
    "swish", "tanh", "tanh_shrink", "threshold",
]  # fmt: skip

_family = registry.Family("activation", "keras.activations")
serialize = registry.renaming(registry.serialize, "activation")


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
    """Returns `x` as it is. It is what `activation=None` stands for."""
    return x


mark_as_op(linear)  # It needs none of an op's conversions.


@_family.register
@op
def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """`max(x, 0)`, with an optional slope below and a ceiling above.

    Args:
        x: A tensor of any shape.
        negative_slope: Up to `threshold`, the result is `negative_slope * (x - threshold)`.
        max_value: The largest result, or None for no limit.
        threshold: Above it, the result is `x`.

    >>> kerasish.activations.relu([-2.0, 1.0, 9.0], negative_slope=0.5, max_value=6).tolist()
    [-1.0, 1.0, 6.0]
    """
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
    """`x` times the probability that a unit normal is below `x`: a smooth `relu`.

    Args:
        x: A tensor of any shape.
        approximate: Whether to use the formula with `tanh`, as GPT-2 does. Unlike in `ops.gelu`,
            the default is the exact one.
    """
    return ops.gelu(x, approximate)


@_family.register
@op
def softmax(x: Any, axis: Axes = -1) -> Tensor:
    """Turns scores into probabilities that sum to 1 along `axis`, which may be several axes.

    A cross-entropy loss computes from the scores behind the result, and so loses no precision.

    >>> kerasish.activations.softmax([[3.0, 3.0]]).tolist()
    [[0.5, 0.5]]
    """
    return ops.softmax(x, axis)


@_family.register
@op
def exponential(x: Any) -> Tensor:
    """`exp(x)`, for outputs that must be positive, such as the rates of a Poisson loss."""
    return ops.exp(x)


@_family.register
@op
def mish(x: Any) -> Tensor:
    """`x * tanh(softplus(x))`: a smooth `relu` that dips a little below 0."""
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


_register = _family.register
celu = _register(ops.celu)
elu = _register(ops.elu)
selu = _register(ops.selu)
glu = _register(ops.glu)
relu6 = _register(ops.relu6)
leaky_relu = _register(ops.leaky_relu)
threshold = _register(ops.threshold)
sigmoid = _register(ops.sigmoid)
log_sigmoid = _register(ops.log_sigmoid)
softsign = _register(ops.softsign)
hard_sigmoid = _register(ops.hard_sigmoid)
sparse_sigmoid = _register(ops.sparse_sigmoid)
tanh = _register(ops.tanh)
hard_tanh = _register(ops.hard_tanh)
tanh_shrink = _register(ops.tanh_shrink)
hard_shrink = _register(ops.hard_shrink)
soft_shrink = _register(ops.soft_shrink)
softplus = _register(ops.softplus)
sparse_plus = _register(ops.sparse_plus)
squareplus = _register(ops.squareplus)
log_softmax = _register(ops.log_softmax)
sparsemax = _register(ops.sparsemax)
silu = swish = _family.register(ops.silu)
hard_silu = hard_swish = _family.register(ops.hard_silu)
_family.alias(swish, "swish")
_family.alias(hard_swish, "hard_swish")
