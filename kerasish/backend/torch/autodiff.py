"""Gradients, by torch's autograd."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from kerasish.backend import allocator
from kerasish.backend.torch.arithmetic import unit_on

_ENGINE = torch.autograd.Variable._execution_engine


def prepare_training() -> None:
    allocator.keep_freed_memory()


def recording(enabled: bool) -> AbstractContextManager[Any]:
    return torch.enable_grad() if enabled else torch.no_grad()


def set_differentiable(x: Tensor, enabled: bool) -> None:
    if x.requires_grad != enabled:
        x.requires_grad_(enabled)


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach()


def gradients(
    targets: Sequence[Tensor],
    sources: Sequence[Tensor],
    upstream: Sequence[Tensor] | None = None,
    keep_history: bool = False,
    differentiable: bool = False,
) -> Sequence[Tensor | None]:
    if (
        upstream is None
        and len(targets) == 1
        and targets[0].is_cpu
        and not (keep_history or differentiable)
    ):
        # For a small model, the checks in `autograd.grad` cost a tenth of the step.
        loss = targets[0]
        if loss.requires_grad and all([source.requires_grad for source in sources]):
            seed = (unit_on(loss.device, loss.dtype).clone(),)
            return _ENGINE.run_backward((loss,), seed, False, False, tuple(sources), True, False)
    with torch._C.DisableTorchFunctionSubclass():
        live = [i for i, target in enumerate(targets) if target.requires_grad]
        wanted = [source for source in sources if source.requires_grad]
        if not live or not wanted:
            return [None] * len(sources)
        found = torch.autograd.grad(
            [targets[i] for i in live],
            wanted,
            upstream and [upstream[i] for i in live],
            retain_graph=keep_history or differentiable,
            create_graph=differentiable,
            allow_unused=True,
        )
        if len(wanted) == len(sources):
            return found
        remaining = iter(found)
        return [next(remaining) if source.requires_grad else None for source in sources]


def clear_gradient(weight: Tensor) -> None:
    weight.grad = None


def lend(weight: Tensor) -> Tensor:
    return weight.data  # Unlike `detach`, it does not share the weight's count of versions.


def leave_loans(weight: Tensor) -> None:
    weight.data = weight.data.clone()


def branch(x: Tensor) -> Tensor:
    if not x.requires_grad:
        return x.detach().requires_grad_()
    with torch.enable_grad():
        return x.view_as(x)


def history_clock() -> int:
    return torch.autograd._get_sequence_nr()


def recorded_at(x: Tensor) -> int | None:
    node: Any = x.grad_fn
    return None if node is None else node._sequence_nr()
