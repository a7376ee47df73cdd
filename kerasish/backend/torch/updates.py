"""Optimizer updates, with no `torch.optim`, which imports Dynamo.

Each has a plain formula, in at least 32 bits, which a compiler can fuse and a gate can hold back.
The fast forms are one call over all tensors. Both multiply in one order, so they overflow alike.
"""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from kerasish.backend.torch import private
from kerasish.backend.torch.arithmetic import constant_on, needs_gradient
from kerasish.backend.torch.joining import largest_magnitudes, may_join, update_together
from kerasish.base import fast_paths
from kerasish.base.context import context

Number = float | Tensor  # A scalar tensor in a compiled step.
Shapes = tuple[torch.Size, ...]
Scratch = tuple[np.ndarray, list[Tensor]]  # A vector, and a view of it for each small tensor.
_FITS_ANY_FLOAT = 65504.0
_FEW_VALUES = 8192  # Up to here, copying a tensor costs less than a call of its own.
_MOST_SCRATCH = 8
_idle_scratch: dict[Shapes, Scratch] = {}  # A thread takes one out while it uses it.
_dtype, _shape = attrgetter("dtype"), attrgetter("shape")


def _wide(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _may_batch(*factors: Number) -> bool:
    """torch's kernels for lists have no gate, and raise if a factor does not fit their dtype."""
    if context.write_gate is not None or context.tracer is not None or not fast_paths.enabled:
        return False
    return all([not isinstance(x, Tensor) and abs(x) <= _FITS_ANY_FLOAT for x in factors])


def _sum_of_squares(x: Tensor) -> float:
    if x.dtype is torch.float32 and x.is_contiguous():
        x = x.view(-1)
        return x.dot(x).item()  # Unlike a norm, it uses every core.
    norm = torch.linalg.vector_norm(_wide(x)).item()
    return norm * norm


def _new_scratch(shapes: Shapes) -> Scratch:
    if len(_idle_scratch) >= _MOST_SCRATCH:
        _idle_scratch.clear()
    small = [shape for shape in shapes if shape.numel() <= _FEW_VALUES]
    sizes = [shape.numel() for shape in small]
    with torch.inference_mode(False):
        joined = torch.empty(sum(sizes), dtype=torch.float32, device="cpu")
        views = list(map(Tensor.view, joined.split_with_sizes(sizes), small))
    return joined.numpy(), views


def joint_norm(tensors: Sequence[Tensor]) -> float:
    if not fast_paths.enabled or any(map(needs_gradient, tensors)):
        return sum(map(_sum_of_squares, tensors)) ** 0.5
    if not tensors[0].is_cpu:
        if not private.works_on("foreach_norm", tensors[0].device):
            return sum(map(_sum_of_squares, tensors)) ** 0.5
        return torch.linalg.vector_norm(torch.stack(private.foreach_norm(list(tensors)))).item()
    shapes, squares = tuple(map(_shape, tensors)), 0.0
    joined, views = scratch = _idle_scratch.pop(shapes, None) or _new_scratch(shapes)
    if len(views) < len(tensors):
        squares = sum([_sum_of_squares(x) for x in tensors if x.numel() > _FEW_VALUES])
        tensors = [x for x in tensors if x.numel() <= _FEW_VALUES]
    if views:
        private.foreach_copy_(views, list(tensors))
        squares += float(np.vdot(joined, joined))  # torch's costs a fiftieth of a small step.
    _idle_scratch[shapes] = scratch
    return squares**0.5


def squares(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if tensors and (largest := largest_magnitudes(tensors)) is not None:
        return [x * x for x in largest]
    if tensors and _may_batch():
        return private.foreach_mul(list(tensors), list(tensors))
    return [x * x for x in tensors]


def write_count(tensors: Sequence[Tensor]) -> object:
    try:
        return sum(map(private.version, tensors))
    except RuntimeError:  # Inference tensors count no writes.
        return object()


@torch.no_grad()
def scale_and_add(
    targets: Sequence[Tensor], keep: Number, terms: Sequence[Tensor] | None, add: Number
) -> None:
    if not _may_batch(keep, add):

        def formula(target: Tensor, term: Tensor | None = None) -> list[Tensor]:
            kept = _wide(target) * keep
            return [kept if term is None else kept + _wide(term) * add]

        update_together(formula, [targets], [] if terms is None else [terms])
        return
    if keep != 1:
        private.foreach_mul_(list(targets), keep)
    if terms is not None:
        private.foreach_add_(list(targets), list(terms), alpha=float(add))


def _adam_by_formula(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    slots: Sequence[Sequence[Tensor]],
    step_size: Number,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    def formula(*tensors: Tensor) -> list[Tensor]:
        weight, mean, velocity, *peaks, gradient = map(_wide, tensors)
        mean = mean + (gradient - mean) * (1 - betas[0])
        new = [mean, velocity * betas[1] + gradient * (1 - betas[1]) * gradient]
        new += [torch.maximum(peak, new[1]) for peak in peaks]
        return [weight - step_size * mean / (new[-1].sqrt() + epsilon), *new]

    update_together(formula, [weights, *slots], [gradients])


def _device_fuses_adam(weights: Sequence[Tensor]) -> bool:
    """Its kernel wants one dtype throughout, and takes a trace's step size only in float32."""
    dtypes = set(map(_dtype, weights))
    if len(dtypes) > 1 or (context.tracer is not None and torch.float64 in dtypes):
        return False
    return may_join(weights[0]) and private.works_on("fused_adam", weights[0].device)


def adam_update(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    slots: Sequence[Sequence[Tensor]],
    step_size: Number,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    is_traced = isinstance(step_size, Tensor)
    suits = not is_traced if weights[0].is_cpu else _device_fuses_adam(weights)
    if not (suits and fast_paths.enabled and private.fused_adam):
        _adam_by_formula(weights, gradients, slots, step_size, betas, epsilon)
        return
    gate, was_recording = context.write_gate, torch.is_grad_enabled()
    private.set_grad_enabled(False)
    try:
        private.fused_adam(
            list(weights),
            list(map(Tensor.contiguous, gradients)),  # The kernel ignores strides.
            list(slots[0]),
            list(slots[1]),
            list(slots[2]) if len(slots) > 2 else [],
            # After so many steps torch corrects no bias, which `step_size` already does.
            [constant_on(weights[0].device, torch.float32, 1e30)] * len(weights),
            lr=step_size.float() if is_traced else step_size,  # type: ignore[union-attr]
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0.0,
            eps=epsilon,
            amsgrad=len(slots) > 2,
            maximize=False,
            found_inf=None if gate is None else (~gate).float(),
        )
    finally:
        private.set_grad_enabled(was_recording)
    # The kernel does not, and a stale history must fail loudly instead of using the new weights.
    private.increment_version(weights)


@torch.no_grad()
def rmsprop_update(
    targets: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    averages: Sequence[Tensor] | None,
    rho: float,
    epsilon: float,
    scale: Number,
) -> None:
    if not _may_batch(scale) or torch.float16 in map(_dtype, targets):

        def formula(*tensors: Tensor) -> list[Tensor]:
            target, velocity, *average, gradient = map(_wide, tensors)
            velocity = velocity * rho + gradient * (1 - rho) * gradient
            square = velocity + epsilon
            if average:
                average = [average[0].lerp(gradient, 1 - rho)]
                square = (square - average[0] ** 2).clamp_min(epsilon)
            return [target + scale * gradient / square.sqrt(), velocity, *average]

        written = [targets, velocities] if averages is None else [targets, velocities, averages]
        update_together(formula, written, [gradients])
        return
    gradients, velocities = list(gradients), list(velocities)
    private.foreach_mul_(velocities, rho)
    private.foreach_addcmul_(velocities, gradients, gradients, value=1 - rho)
    roots = private.foreach_add(velocities, epsilon)
    if averages is not None:
        averages = list(averages)
        private.foreach_lerp_(averages, gradients, 1 - rho)
        private.foreach_addcmul_(roots, averages, averages, value=-1)
        private.foreach_clamp_min_(roots, epsilon)  # Rounding can make the variance negative.
    private.foreach_sqrt_(roots)
    private.foreach_addcdiv_(list(targets), gradients, roots, value=scale)
