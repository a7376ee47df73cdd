"""Bounds on gradients."""

from collections.abc import Sequence

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float


def by_joint_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    # In float64, since a gradient that needs clipping may overflow when squared.
    wide = (ops.cast(gradient, "float64") for gradient in gradients)
    bound: Tensor = limit
    if doubles := [x for x in gradients if ops.dtype(x) == "float64" and 0 not in x.shape]:
        unit = ops.maximum(ops.max(ops.stack([ops.max(ops.abs(x)) for x in doubles])), 1.0)
        wide, bound = (x / unit for x in wide), limit / unit
    norm = ops.sqrt(ops.sum(ops.stack([ops.sum(x * x) for x in wide])))
    root = ops.sqrt(ops.minimum(bound / norm, 1.0))  # The factor itself may underflow.
    return [_scaled_twice(gradient, root) for gradient in gradients]


def _scaled_twice(gradient: Tensor, factor: Tensor) -> Tensor:
    wide = wide_float(gradient)
    factor = ops.cast(factor, ops.dtype(wide))
    return ops.cast(wide * factor * factor, ops.dtype(gradient))


def by_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    return [by_joint_norm([gradient], limit)[0] for gradient in gradients]


def by_value(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    return [ops.cast(ops.clip(wide_float(x), -limit, limit), ops.dtype(x)) for x in gradients]
