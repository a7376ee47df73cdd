"""Gradients, by torch's autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.history import Periods
from kerasish.backend.torch import private
from kerasish.backend.torch.arithmetic import constant_on, needs_gradient
from kerasish.backend.torch.weight_alias import weight_behind
from kerasish.base import allocator, fast_paths


def prepare_training() -> None:
    allocator.use_heap_for_tensors()


class recording:
    """As `torch.no_grad` and `torch.enable_grad`, which cost as much as a small layer."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        self.before = torch.is_grad_enabled()
        private.set_grad_enabled(self.enabled)

    def __exit__(self, *error: object) -> None:
        private.set_grad_enabled(self.before)


def set_differentiable(x: Tensor, enabled: bool) -> None:
    if x.requires_grad != enabled:
        x.requires_grad_(enabled)


def stop_gradient(x: Tensor) -> Tensor:
    return x.detach()


def is_in_backward() -> bool:
    return private.backward_id() != -1


def is_within(node: Any, periods: Periods) -> bool:
    time = private.node_clock(node)()
    return any(start <= time < end for start, end in periods)


def nodes_around(targets: Sequence[Tensor], periods: Periods) -> Iterator[Any]:
    """The nodes at which the targets' history ends, reaches a weight, or leaves the periods."""
    stack: list[Any] = [target.grad_fn for target in targets]
    seen = set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            edges = node.next_functions
            if edges and is_within(node, periods) and weight_behind(node) is None:
                stack += [earlier for earlier, _ in edges]
            else:
                yield node


def _take_nothing(upstream: tuple) -> tuple:
    return (None,) * len(upstream)


def _pass_nothing_on(gradients: tuple, upstream: tuple) -> tuple:
    return (None,) * len(gradients)


def gradients(
    targets: Sequence[Tensor],
    sources: Sequence[Tensor],
    upstream: Sequence[Tensor] | None = None,
    keep_history: bool = False,
    differentiable: bool = False,
    periods: Periods | None = None,
) -> Sequence[Tensor | None]:
    is_usual = periods is None and len(targets) == 1 and not (keep_history or differentiable)
    if is_usual and fast_paths.enabled and private.run_backward:
        # For a small model, the checks in `autograd.grad` cost a tenth of the step.
        y = targets[0]
        with private.no_subclasses():
            if sources and y.is_cpu and y.requires_grad and all(map(needs_gradient, sources)):
                seed = upstream[0] if upstream else constant_on(y.device, y.dtype, 1).clone()
                if seed.size() == y.size():  # The engine would sum a larger one down.
                    wrt = tuple(sources)
                    return private.run_backward((y,), (seed,), False, False, wrt, True, False)
    with private.no_subclasses(), ExitStack() as stack:
        live = [i for i, target in enumerate(targets) if target.requires_grad]
        wanted = [source for source in sources if source.requires_grad]
        if not live or not wanted:
            return [None] * len(sources)
        for node in nodes_around(targets, periods) if periods else ():
            if hasattr(node, "kerasish_recipe"):  # An earlier tape's gradient: it must not run.
                stack.enter_context(node.register_prehook(_take_nothing))
            elif node.next_functions and weight_behind(node) is None:
                stack.enter_context(node.register_hook(_pass_nothing_on))
        # A device's own thread would not see the context, and has another history clock.
        if differentiable or not wanted[0].is_cpu:
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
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


def clear_gradient(weight: Tensor, set_to_none: bool = True) -> None:
    weight.grad = None if set_to_none or weight.grad is None else torch.zeros_like(weight)


def on_backward(x: Tensor, action: Callable[[], None]) -> None:
    x.register_hook(lambda gradient: action())


def detached_alias(weight: Tensor) -> Tensor:
    return weight.data  # Unlike `detach`, it does not share the weight's count of versions.


def branch(x: Tensor) -> Tensor:
    if not x.requires_grad:
        return x.detach().requires_grad_()
    if torch.is_grad_enabled():
        return x.view_as(x)
    with torch.enable_grad():
        return x.view_as(x)


def history_clock() -> int:
    return private.history_clock()


def recorded_at(x: Tensor) -> int | None:
    with private.no_subclasses():
        node: Any = x.grad_fn
    return None if node is None else private.node_clock(node)()
