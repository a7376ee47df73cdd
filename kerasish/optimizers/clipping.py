"""Bounds on gradients."""

import math
from collections.abc import Sequence
from functools import partial

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float
from kerasish.optimizers.norms import Parts
from kerasish.tracking import sharding
from kerasish.tracking.variable import Variable


def _norm(x: Tensor) -> float:
    peak = max(map(abs, kernels.extremes(x)))  # The squares themselves may overflow.
    return peak * math.sqrt(float(ops.sum(ops.square(x / peak)))) if peak else 0.0


def as_large(gradients: Sequence[Tensor], variables: Sequence[Variable]) -> Sequence[Tensor]:
    """For each gradient, a tensor with the norm of all its parts."""
    if not sharding.any_in(variables):
        return gradients
    parts = {i: gradients[i] for i, v in enumerate(variables) if v.is_sharded}
    heard = sharding.agreed("the clipping", lambda: [_norm(wide_float(x)) for x in parts.values()])
    whole = {i: math.hypot(*theirs) for i, *theirs in zip(parts, *heard, strict=True)}
    return [
        kernels.full((1,), whole[i], "float64") if i in whole else x
        for i, x in enumerate(gradients)
    ]


def by_joint_norm(
    gradients: Sequence[Tensor], limit: float, measured: Sequence[Tensor]
) -> list[Tensor]:
    """`measured` is from `as_large`."""
    # In float64, since a gradient that needs clipping may overflow when squared.
    parts = [joined for _, (joined,) in kernels.together(measured)]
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


def by_norm(gradients: Sequence[Tensor], limit: float, measured: Sequence[Tensor]) -> list[Tensor]:
    clipped: dict[int, Tensor] = {}
    groups = kernels.together(gradients) if measured is gradients else ()  # If none is sharded.
    for group, (joined,) in groups:
        if len(group) > 1:
            sizes, wide = [math.prod(gradients[i].shape) for i in group], wide_float(joined)
            peaks, scaled, norms = Parts(sizes).scaled(wide)
            wide = ops.where(peaks * norms > limit, scaled * (limit / norms), wide)
            parts = kernels.split(ops.cast(wide, ops.dtype(joined)), sizes, 0)
            clipped.update(zip(group, parts, strict=True))
    return [
        kernels.reshape(clipped[i], tuple(x.shape))
        if i in clipped
        else by_joint_norm([x], limit, [measured[i]])[0]
        for i, x in enumerate(gradients)
    ]


def by_value(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    def clipped(x: Tensor) -> Tensor:
        return ops.cast(ops.clip(wide_float(x), -limit, limit), ops.dtype(x))

    return kernels.map_together(clipped, gradients)
