"""Sums gradients over processes with the `Reducer` of torch's DistributedDataParallel.

The reducer works on proxies of the weights, so it leaves a weight's `grad` alone and serves tapes
as well as the built-in step. It lays out the buckets and sends them in order as they fill. Each
gradient is scaled straight into its bucket, which spares the reducer's own copy.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kerasish.backend.torch import private, traffic
from kerasish.backend.torch.process_group import travels_from
from kerasish.base import ranks

BUCKET_BYTES = 1 << 20, 25 << 20  # DDP's: the first is small, so that it leaves early.
_MOST_ROUNDS = 1000  # A reducer that never rebuilds its buckets keeps a note of every gradient.


class _Ready(torch.autograd.Function):
    """Its backward pass tells the reducer that these proxies' gradients are in place."""

    @staticmethod
    def forward(context: Any, *proxies: Tensor) -> Tensor:
        context.count = len(proxies)
        return proxies[0].new_zeros((), dtype=torch.float32)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple:
        return (None,) * context.count


def _proxy(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """It takes no memory. Half floats would round at each term, so they travel as float32."""
    wide = torch.promote_types(dtype, torch.float32)
    proxy = torch.zeros((), dtype=wide, device=device).expand(size).requires_grad_()
    proxy.grad = proxy.detach()  # A reducer replaces this by a view of a bucket.
    return proxy


def _send(state: None, bucket: Any) -> torch.futures.Future:
    """The reducer's own wait could not be interrupted, so it is told that the sum is there."""
    traffic.send_bucket(buffer := bucket.buffer())
    done: torch.futures.Future = torch.futures.Future()
    done.set_result(buffer)
    return done


class _Buckets:
    """A `collectives.GradientBuckets`."""

    def __init__(self, weights: Sequence[Tensor], note_size: int) -> None:
        self.kinds = [(x.shape, x.dtype, x.device) for x in weights]
        self.note_size = note_size
        self.rounds, self.is_open = _MOST_ROUNDS, False

    def _build(self) -> None:
        self.reducer: Any = None  # First, so that its memory can be used again.
        proxies = [
            _proxy(shape.numel(), dtype, travels_from(at)) for shape, dtype, at in self.kinds
        ]
        order = [*reversed(range(len(proxies)))]  # About that in which their gradients come.
        found, limits = private.assign_buckets([proxies[i] for i in order], [*BUCKET_BYTES])
        self.buckets = [[order[i] for i in bucket] for bucket in found]
        last = proxies[self.buckets[-1][0]]
        proxies.append(_proxy(ranks.count() * self.note_size, last.dtype, last.device))
        self.buckets[-1].append(len(self.kinds))
        self.reducer = private.Reducer(
            proxies, self.buckets, limits, traffic.bucket_group(), gradient_as_bucket_view=True
        )
        private.set_bucket_hook(self.reducer, None, _send)
        shapes = [*(shape for shape, *_ in self.kinds), (ranks.count(), self.note_size)]
        views: list[Any] = [proxy.grad for proxy in proxies]
        *self.sums, self.notes = (x.view(shape) for x, shape in zip(views, shapes, strict=True))
        self.notes = self.notes.real
        self.are_alike = [(x.dtype, x.device) for x in self.sums] == [k[1:] for k in self.kinds]
        self.roots = [_Ready.apply(*(proxies[i] for i in bucket)) for bucket in self.buckets]
        self.rounds = 0

    def begin(self, factor: float) -> None:
        if self.is_open or self.rounds == _MOST_ROUNDS:  # An open round has failed.
            with torch.inference_mode(False), torch.enable_grad():
                self._build()
        self.rounds, self.is_open, self.factor = self.rounds + 1, True, factor
        self.added: set[int] = set()
        self.sent = 0
        self.reducer.prepare_for_backward([])

    def add(self, position: int, gradient: Tensor) -> None:
        self.added.add(position)
        place = self.sums[position]
        gradient = gradient.to_dense() if gradient.is_sparse else gradient
        if not self.factor:
            place.zero_()
        elif self.are_alike and gradient.dtype is place.dtype:
            torch.mul(gradient.detach(), self.factor, out=place)
        else:
            place.copy_(gradient.detach()).mul_(self.factor)

    def _send_next(self) -> None:
        root = self.roots[self.sent]
        self.sent += 1
        with torch.autograd.set_multithreading_enabled(False):
            root.backward(retain_graph=True)

    @contextmanager
    def filling(
        self,
        target: Tensor,
        weights: Sequence[Tensor],
        taking: Callable[[Tensor], AbstractContextManager[None]],
    ) -> Iterator[None]:
        outermost: list[int] = []
        lacking = [len(bucket) for bucket in self.buckets]  # The last waits for the notes too.

        def take(bucket: int, position: int, gradient: Tensor | None) -> Tensor | None:
            # A recomputation runs a backward pass of its own, for a part of the gradient.
            if gradient is None or [private.backward_id()] != outermost[:1]:
                return None
            with taking(gradient):
                self.add(position, gradient)
                lacking[bucket] -= 1
                while not lacking[self.sent]:
                    self._send_next()
                # In its place, so that its memory is free for the next layer's.
                return None if gradient.is_sparse else gradient.new_empty(()).expand_as(gradient)

        with ExitStack() as hooks:
            if len(self.buckets) > 1 and target.grad_fn and private.has("backward_id"):
                hooks.enter_context(
                    target.register_hook(lambda _: outermost.append(private.backward_id()))
                )
                for bucket, positions in enumerate(self.buckets):
                    for i in (
                        i for i in positions if i < len(weights) and weights[i].requires_grad
                    ):
                        hooks.enter_context(weights[i].register_hook(partial(take, bucket, i)))
            yield

    def sum_beside(self, x: Tensor) -> Tensor:
        wide = torch.promote_types(x.dtype, torch.float32)
        flat = x.detach().reshape(-1).to(travels_from(x.device), wide, copy=True)
        traffic.send_bucket(flat)
        traffic.wait_for_buckets()
        return flat.view(x.shape).to(x.device, x.dtype)

    def finish(self, note: Sequence[float]) -> tuple[list[Tensor], list[list[float]]]:
        if len(self.added) < len(self.sums):
            for position in set(range(len(self.sums))) - self.added:
                self.sums[position].zero_()
        self.notes.zero_()[ranks.rank()] = torch.tensor(note)
        while self.sent < len(self.buckets):
            self._send_next()
        traffic.wait_for_buckets()
        self.is_open = False
        if self.are_alike:
            return self.sums, self.notes.tolist()
        pairs = zip(self.sums, self.kinds, strict=True)
        return [x.to(device, dtype) for x, (_, dtype, device) in pairs], self.notes.tolist()


def gradient_buckets(weights: Sequence[Tensor], note_size: int) -> _Buckets:
    return _Buckets(weights, note_size)
