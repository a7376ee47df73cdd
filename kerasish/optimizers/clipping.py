"""Bounds on gradients."""

from collections.abc import Sequence
from functools import partial

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float


def by_joint_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    # In float64, since a gradient that needs clipping may overflow when squared.
    parts = [joined for _, (joined,) in kernels.together(gradients)]
    wide = (ops.cast(part, "float64") for part in parts)
    bound: Tensor = limit
    widest = "float64"
    if kernels.is_asynchronous(parts[0]):  # The device may have nothing wider than float32.
        widest = kernels.dtype(kernels.full((0,), 0, widest))
    at_risk = [x for x in parts if widest in (ops.dtype(x), "float32") and 0 not in x.shape]
    if at_risk:
        peaks = [ops.cast(ops.max(ops.abs(x)), widest) for x in at_risk]
        unit = ops.maximum(ops.max(ops.stack(peaks)), 1.0)
        wide, bound = (x / unit for x in wide), limit / unit
    norm = ops.sqrt(ops.sum(ops.stack([ops.sum(x * x) for x in wide])))
    root = ops.sqrt(ops.minimum(bound / norm, 1.0))  # The factor itself may underflow.
    return kernels.map_together(partial(_scaled_twice, root), gradients)


def _scaled_twice(factor: Tensor, gradient: Tensor) -> Tensor:
    wide = wide_float(gradient)
    factor = ops.cast(factor, ops.dtype(wide))
    return ops.cast(wide * factor * factor, ops.dtype(gradient))


def by_norm(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    return [by_joint_norm([gradient], limit)[0] for gradient in gradients]


def by_value(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    def clipped(x: Tensor) -> Tensor:
        return ops.cast(ops.clip(wide_float(x), -limit, limit), ops.dtype(x))

    return kernels.map_together(clipped, gradients)
