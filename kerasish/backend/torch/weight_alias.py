"""A weight's memory under a count of versions of its own, so that it can outlast an update."""

import weakref
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch import private


class _Watch:
    """Notices a change that torch's own code makes to the weight, unseen by the alias's count."""

    __slots__ = ("version", "weight")

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.version: int | None = None  # None once a change has been announced.

    def is_spoiled(self) -> bool:
        return self.version is not None and self.version != private.version(self.weight)


class _Link(torch.autograd.Function):
    """Leads `backward()` from the alias to the weight."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, memory: Tensor, watch: _Watch) -> Tensor:
        ctx.watch = watch
        ctx.set_materialize_grads(False)
        return memory.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, None, None]:
        if upstream is not None and ctx.watch.is_spoiled():
            raise RuntimeError(
                f"A weight of shape {tuple(upstream.shape)} was modified by an inplace operation "
                "after a GradientTape had used it. Call backward() before the update."
            )
        return upstream, None, None


def weight_behind(node: Any) -> Tensor | None:
    """The weight, if `node` is the history of its alias."""
    watch = getattr(node, "watch", None)
    return watch.weight if type(watch) is _Watch else None


class WeightAlias:
    """It lasts from step to step, since making the link costs as much as a small layer."""

    def __init__(self, weight: Tensor, tracer: object) -> None:
        self._watch, self._memory = _Watch(weight), weight.data
        self._linked: Tensor | None = None
        self._tracer = tracer and weakref.ref(tracer)
        self.is_spoiled = self._watch.is_spoiled

    def stands_for(self, weight: Tensor, tracer: object) -> bool:
        if weight is not self._watch.weight or self.is_spoiled():
            return False
        if tracer or self._tracer:  # A trace's tensors have no memory, and must not outlast it.
            return bool(tracer and self._tracer) and self._tracer() is tracer  # type: ignore[operator]
        return weight.data_ptr() == self._memory.data_ptr()

    def read(self) -> Tensor:
        watch = self._watch
        weight = watch.weight
        if weight.is_inference():
            return self._memory
        if watch.version is None:
            watch.version = private.version(weight)
        if not weight.requires_grad:
            return self._memory
        if self._linked is None or not self._linked.requires_grad:
            with torch.enable_grad():
                self._linked = _Link.apply(weight, self._memory, watch)
        return self._linked

    def before_write(self, is_needed: bool) -> bool:
        watch = self._watch
        if watch.version is None:
            return True
        stays = not is_needed and not watch.is_spoiled()
        if is_needed:
            watch.weight.data = watch.weight.data.clone()
        else:
            private.increment_version([self._memory])
        if not watch.is_spoiled():
            watch.version = None
        return stays


def alias_of_weight(weight: Tensor, tracer: object) -> WeightAlias:
    return WeightAlias(weight, tracer)
