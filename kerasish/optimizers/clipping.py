"""Bounds on gradients."""

from collections.abc import Sequence

from kerasish import ops
from kerasish.base.types import Tensor


def _shrink_factor(gradients: Sequence[Tensor], limit: float) -> Tensor:
    # In float64, since a gradient that needs clipping may overflow when squared.
    squares = [ops.sum(ops.square(ops.cast(gradient, "float64"))) for gradient in gradients]
    return limit / ops.maximum(ops.sqrt(ops.sum(ops.stack(squares))), limit)


def by_joint_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    factor = _shrink_factor(gradients, limit)
    return [gradient * ops.cast(factor, ops.dtype(gradient)) for gradient in gradients]


def by_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    return [by_joint_norm([gradient], limit)[0] for gradient in gradients]


def by_value(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    return [ops.clip(gradient, -limit, limit) for gradient in gradients]
