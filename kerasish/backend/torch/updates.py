"""Optimizer updates: one call over all weights, and no `torch.optim`, which imports Dynamo."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


@torch.no_grad()
def scale_and_add(
    targets: Sequence[Tensor], keep: float, terms: Sequence[Tensor] | None, add: float
) -> None:
    if keep != 1:
        torch._foreach_mul_(list(targets), keep)
    if terms is not None:
        torch._foreach_add_(list(targets), list(terms), alpha=add)


def adam_update(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    slots: Sequence[Sequence[Tensor]],
    step: int,
    learning_rate: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    steps = [weights[0].new_full((), step, dtype=torch.float32)] * len(weights)
    was_recording = torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        torch._fused_adam_(
            list(weights),
            [gradient.contiguous() for gradient in gradients],  # The kernel ignores strides.
            list(slots[0]),
            list(slots[1]),
            list(slots[2]) if len(slots) > 2 else [],
            steps,
            lr=learning_rate,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0.0,
            # Keras adds epsilon before it corrects the velocity's bias, and torch after.
            eps=epsilon / math.sqrt(1 - betas[1] ** step),
            amsgrad=len(slots) > 2,
            maximize=False,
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
    scale: float,
) -> None:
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
