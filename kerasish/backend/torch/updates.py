"""Optimizer updates: one call over all weights, and no `torch.optim`, which imports Dynamo.

Behind a `write_gate` they go tensor by tensor, in formulas that a compiler can fuse.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch.arithmetic import constant_on
from kerasish.backend.torch.storage import assign
from kerasish.base.context import context


@torch.no_grad()
def scale_and_add(
    targets: Sequence[Tensor], keep: Any, terms: Sequence[Tensor] | None, add: Any
) -> None:
    if context.write_gate is not None:
        for i, target in enumerate(targets):
            assign(target, target * keep if terms is None else target * keep + terms[i] * add)
        return
    if keep != 1:
        torch._foreach_mul_(list(targets), keep)
    if terms is not None:
        torch._foreach_add_(list(targets), list(terms), alpha=add)


@torch.no_grad()
def _adam_by_formula(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    slots: Sequence[Sequence[Tensor]],
    step_size: Any,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    for weight, gradient, *own in zip(weights, gradients, *slots, strict=True):
        mean = own[0] + (gradient - own[0]) * (1 - betas[0])
        new = [mean, own[1] * betas[1] + gradient * gradient * (1 - betas[1])]
        new += [torch.maximum(peak, new[1]) for peak in own[2:]]
        assign(weight, weight - step_size * mean / (new[-1].sqrt() + epsilon))
        for slot, value in zip(own, new, strict=True):
            assign(slot, value)


def adam_update(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    slots: Sequence[Sequence[Tensor]],
    step_size: Any,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    # CUDA's fused kernel wants one dtype throughout.
    is_mixed = weights[0].is_cuda and len({weight.dtype for weight in weights}) > 1
    if is_mixed or isinstance(step_size, Tensor):
        _adam_by_formula(weights, gradients, slots, step_size, betas, epsilon)
        return
    gate, was_recording = context.write_gate, torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        torch._fused_adam_(
            list(weights),
            list(map(Tensor.contiguous, gradients)),  # The kernel ignores strides.
            list(slots[0]),
            list(slots[1]),
            list(slots[2]) if len(slots) > 2 else [],
            # After so many steps torch corrects no bias, which `step_size` already does.
            [constant_on(weights[0].device, torch.float32, 1e30)] * len(weights),
            lr=step_size,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0.0,
            eps=epsilon,
            amsgrad=len(slots) > 2,
            maximize=False,
            found_inf=None if gate is None else (~gate).float(),
        )
    finally:
        torch._C._set_grad_enabled(was_recording)
    # The kernel does not, and a stale history must fail loudly instead of using the new weights.
    torch._C._increment_version(weights)


@torch.no_grad()
def rmsprop_update(
    targets: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    averages: Sequence[Tensor] | None,
    rho: float,
    epsilon: float,
    scale: Any,
) -> None:
    if context.write_gate is not None:
        for i, gradient in enumerate(gradients):
            assign(velocities[i], velocities[i] * rho + gradient * gradient * (1 - rho))
            square = velocities[i] + epsilon
            if averages is not None:
                assign(averages[i], averages[i].lerp(gradient, 1 - rho))
                square = (square - averages[i] ** 2).clamp_min(epsilon)
            assign(targets[i], targets[i] + scale * gradient / square.sqrt())
        return
    gradients, velocities = list(gradients), list(velocities)
    torch._foreach_mul_(velocities, rho)
    torch._foreach_addcmul_(velocities, gradients, gradients, 1 - rho)
    roots = torch._foreach_add(velocities, epsilon)
    if averages is not None:
        averages = list(averages)
        torch._foreach_lerp_(averages, gradients, 1 - rho)
        torch._foreach_addcmul_(roots, averages, averages, -1)
        torch._foreach_clamp_min_(roots, epsilon)  # Rounding can make the variance negative.
    torch._foreach_sqrt_(roots)
    torch._foreach_addcdiv_(list(targets), gradients, roots, scale)
