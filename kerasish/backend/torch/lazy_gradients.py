"""Gradients that get a history of their own only if a backward pass reaches them.

Few ever are differentiated, and many go into long loops. So only the latest tapes' recordings are
kept for it, and whatever was computed from an older one's gradient lets go of its tensors too.
"""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.history import KEPT_TAPES, Periods, Tensors
from kerasish.backend.torch import private
from kerasish.backend.torch.autodiff import gradients, is_in_backward, is_within, nodes_around
from kerasish.backend.torch.weight_alias import weight_behind
from kerasish.base import allocator
from kerasish.base.locks import Lock
from kerasish.base.value_checks import values_are_readable

_EXPIRED = "kerasish_expired"  # In a node's metadata: whether it needs a dropped recording.
_FLAT = ("Sign", "Sgn", "Round", "Floor", "Ceil", "Trunc")  # Their derivative is zero.
_latest: "deque[weakref.ref[Recording]]" = deque()
_lock = Lock()


class Recording:
    """What one tape's gradients need to be computed again. Only they and the tape hold it."""

    def __init__(self) -> None:
        self.recipes: weakref.WeakSet[_Recipe] = weakref.WeakSet()
        self.free: Callable[[], object] = bool
        if is_in_backward():  # As in a second run of a loop. It must not push out the first run's.
            return
        with _lock:
            alive = [held for reference in _latest if (held := reference())] + [self]
            _latest.clear()
            _latest.extend(map(weakref.ref, alive[-KEPT_TAPES:]))
            for recording in alive[:-KEPT_TAPES]:
                for recipe in list(recording.recipes):
                    recipe.drop()
                recording.free()

    def close(self, targets: Tensors, sources: Tensors, periods: Periods) -> None:
        # A list of losses would otherwise keep every step's activations.
        self.free = finalizer = weakref.finalize(self, _free, targets, sources, periods)
        finalizer.atexit = False


class _Recipe:
    def __init__(self, recording: Recording, *given: Any) -> None:
        self.recording = recording
        self.given: tuple | None = given  # Targets, sources, upstream gradients and periods.
        recording.recipes.add(self)

    def drop(self) -> None:
        if self.given:
            sources = self.given[1]
            _release([source.grad_fn for source in sources])
            # The nodes that stay would pin a few blocks of this size in the heap.
            allocator.give_back(4 * sum(x.numel() * x.itemsize for x in sources))
        self.given = None


def _refuse_unless_zero(upstream: Sequence[Tensor | None]) -> tuple[None, ...]:
    if any(x is not None and x.any() for x in upstream):
        raise RuntimeError(
            f"backward() reached a GradientTape's gradient, but only those of the {KEPT_TAPES} "
            "latest tapes can be differentiated. If a constant is meant, put ops.stop_gradient "
            "around it. If not, call tape.gradient inside a second tape."
        )
    return (None,) * len(upstream)


def _let_go(node: Any, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> None:
    for tensor in private.saved_by(node):
        with suppress(RuntimeError):  # It is None, or other hooks have it.
            tensor.register_hooks(pack, unpack)


def _refuse_freed(_: None) -> Tensor:
    raise RuntimeError(
        "A backward pass reached what a GradientTape recorded, which tape.gradient has freed. "
        "Make the tape with persistent=True."
    )


def _free(targets: Tensors, sources: Tensors, periods: Periods) -> None:
    """What the tape's backward pass would have freed, had it not kept it."""
    stack: list[Any] = [target.grad_fn for target in targets]
    seen = {None, *(source.grad_fn for source in sources)}
    while stack:
        if (node := stack.pop()) not in seen and is_within(node, periods):
            seen.add(node)
            stack += [earlier for earlier, _ in node.next_functions]
            _let_go(node, lambda x: None, _refuse_freed)


def _outline(x: Tensor) -> tuple:
    return x.shape, x.dtype, x.device


def _zeros(outline: tuple) -> Tensor:
    return torch.zeros(outline[0], dtype=outline[1], device=outline[2])


def _release(nodes: list[Any]) -> None:
    """Frees the tensors of each earlier node that could only lead a gradient into an error.

    Otherwise `image = image + g / norm(g)` would keep every step's `g`.
    """
    stack = [node for node in nodes if node is not None]
    while stack:
        node = stack[-1]
        earlier = [e for e, _ in node.next_functions if e is not None and e.next_functions]
        if _EXPIRED not in node.metadata and (
            unknown := [e for e in earlier if _EXPIRED not in e.metadata]
        ):
            stack += unknown
            continue
        if _EXPIRED in stack.pop().metadata:
            continue
        if type(recipe := getattr(node, "kerasish_recipe", None)) is _Recipe:
            node.metadata[_EXPIRED] = recipe.given is None
            continue
        is_flat = node.name().partition("Backward")[0] in _FLAT
        node.metadata[_EXPIRED] = not is_flat and any(e.metadata[_EXPIRED] for e in earlier)
        if node.metadata[_EXPIRED] and any(private.saved_by(node)):
            node.register_prehook(_refuse_unless_zero)
            _let_go(node, _outline, _zeros)


class _Lazy(torch.autograd.Function):
    """Its edges go to lasting tensors alone, so it holds no history but through its recipe."""

    @staticmethod
    def forward(ctx: Any, given: tuple, anchor: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        values, ctx.kerasish_recipe = given
        ctx.weights, ctx.may_read = weights, values_are_readable()
        ctx.set_materialize_grads(False)
        return tuple(y.detach() for y in values)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        nothing = (None,) * (2 + len(ctx.weights))
        if not any(x is not None and (not ctx.may_read or x.any()) for x in upstream):
            return nothing
        if (given := ctx.kerasish_recipe.given) is None:
            _refuse_unless_zero(upstream)
        targets, sources, seeds, periods = given
        again = torch.is_grad_enabled()
        try:
            found = gradients(targets, sources, seeds, True, True, periods)
            pairs = zip(found, upstream, strict=True)
            live = [(y, x) for y, x in pairs if x is not None and y is not None and y.requires_grad]
            if not live:
                return nothing
            outputs, slopes = zip(*live, strict=True)
            if private.is_for_all_leaves():  # It is `backward()`, for every leaf.
                torch.autograd.backward(outputs, slopes, True, again)
                return nothing
            wanted = [weight for weight in ctx.weights if weight.requires_grad]
            terms = iter(torch.autograd.grad(outputs, wanted, slopes, True, again, True, True))
            return None, None, *(next(terms) if w.requires_grad else None for w in ctx.weights)
        except RuntimeError as error:
            error.__notes__ = [
                "This was in differentiating a GradientTape's gradient. That needs the weights and "
                "the history as the tape left them, and second derivatives, which fused attention "
                "and recurrent kernels have only inside a second tape. If a constant is meant, put "
                "ops.stop_gradient around the gradient."
            ]
            raise


def lazily_differentiable(
    values: Tensors,
    targets: Tensors,
    sources: Tensors,
    upstream: Tensors,
    periods: Periods,
    recording: Any,
) -> tuple[Tensors, Recording]:
    recording = recording or Recording()
    # For `torch.autograd.grad`, which goes only where edges lead to what it is asked for.
    ends = (
        getattr(node, "variable", weight_behind(node)) for node in nodes_around(targets, periods)
    )
    weights = {id(x): x for x in ends if isinstance(x, torch.nn.Parameter)}
    recipe = _Recipe(recording, targets, sources, upstream, [[*period] for period in periods])
    return _Lazy.apply((values, recipe), _anchor(), *weights.values()), recording


def _anchor() -> Tensor:
    """Makes the result differentiable where there are no weights."""
    return torch.empty(0, requires_grad=True)
