"""Exchanges between the processes of one run, by `torch.distributed`."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from kerasish.backend.collectives import Joiner, Map, Moments
from kerasish.backend.torch.buckets import gradient_buckets
from kerasish.backend.torch.process_group import group, store, travels_from
from kerasish.backend.torch.traffic import (
    all_gather_bytes,
    connected,
    drop_buckets,
    first_is_waiting,
)

__all__ = [
    "all_gather_bytes",
    "all_sum",
    "drop_buckets",
    "first_is_waiting",
    "from_first",
    "gradient_buckets",
    "keep_gradients",
    "library_joining",
    "linear_map",
    "post",
    "posted",
]


def _exchanged(tensors: Sequence[Tensor], send: Callable[[Any, Tensor], tuple]) -> list[Tensor]:
    """`send` starts an exchange of a flat copy, and gives that and the work."""
    with connected() as distributed:
        copies = (x.reshape(-1).to(travels_from(x.device), copy=True) for x in tensors)
        sent = [send(distributed, flat) for flat in copies]
        for _, work in sent:
            work.wait()
        return [flat.view(x.shape).to(x) for x, (flat, _) in zip(tensors, sent, strict=True)]


def all_sum(tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    def send(distributed: Any, flat: Tensor) -> tuple[Tensor, Any]:
        if flat.itemsize < 4:  # Half floats would round at each term, and gloo lacks short ints.
            flat = flat.float() if flat.is_floating_point() else flat.int()
        if factor != 1:
            flat = flat.mul_(factor) if factor else flat.zero_()
        return flat, distributed.all_reduce(flat, group=group(), async_op=True)

    return _exchanged([x.to_dense() if x.is_sparse else x for x in tensors], send)


def from_first(tensors: Sequence[Tensor]) -> list[Tensor]:
    def send(distributed: Any, flat: Tensor) -> tuple[Tensor, Any]:
        return flat, distributed.broadcast(flat.view(torch.uint8), 0, group(), async_op=True)

    return _exchanged(tensors, send)


def post(key: str, message: bytes) -> None:
    with connected():
        store().set(key, message)


def posted(key: str) -> bytes | None:
    with connected():
        return store().get(key) if store().check([key]) else None


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, function: Map, adjoint: Map) -> Tensor:
        context.maps = adjoint, function
        return function(x)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple:
        return linear_map(upstream, *context.maps), None, None


def linear_map(x: Tensor, function: Map, adjoint: Map) -> Tensor:
    return _LinearMap.apply(x, function, adjoint)


class _BatchStatistics(torch.overrides.TorchFunctionMode):
    """Does the work of `SyncBatchNorm`, which refuses CPUs, and leaves the modules as they are."""

    def __init__(self, moments: Moments) -> None:
        super().__init__()
        self.moments = moments

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            moments = self.moments(args[0].movedim(1, -1))
            if moments is not None:
                return self._normalize(moments, *args, **kwargs)
        return func(*args, **(kwargs or {}))

    def _normalize(
        self,
        moments: Sequence[Tensor],
        x: Tensor,
        running_mean: Any,
        running_var: Any,
        **options: Any,
    ) -> Tensor:
        (mean, variance, count), weight, bias = moments, options["weight"], options["bias"]
        if running_mean is not None:
            with torch.no_grad():
                unbiased = variance * count / (count - 1).clamp(min=1)
                for running, batch in (running_mean, mean), (running_var, unbiased):
                    running.lerp_(batch.to(running.dtype), options["momentum"])
        factor = (variance + options["eps"]).rsqrt()
        y = (x.movedim(1, -1) - mean) * (factor if weight is None else factor * weight)
        return (y if bias is None else y + bias).to(x.dtype).movedim(-1, 1)


def keep_gradients(weights: Sequence[Tensor]) -> Callable[[], None]:
    kept = [(weight, weight.grad) for weight in weights]

    def restore() -> None:
        for weight, gradient in kept:
            weight.grad = gradient

    return restore


def _saved(optimizer: torch.optim.Optimizer, weights: list[Tensor]) -> Callable[[], None]:
    values = [weight.detach().clone() for weight in weights]
    state = {weight: copy.deepcopy(slots) for weight, slots in optimizer.state.items()}

    def restore() -> None:
        for weight, value in zip(weights, values, strict=True):
            weight.detach().copy_(value)
        optimizer.state.clear()
        optimizer.state.update(state)

    return restore


@contextmanager
def library_joining(moments: Moments, shard: Joiner) -> Iterator[None]:
    updating: list[torch.optim.Optimizer] = []  # One may call another, which has nothing to join.
    update = ExitStack()

    def before_update(optimizer: torch.optim.Optimizer, args: tuple, kwargs: dict) -> None:
        updating.append(optimizer)
        if len(updating) > 1 or hasattr(optimizer, "_kerasish_is_joined"):
            return
        closures = [x for x in (*args[1:], *kwargs.values()) if x is not None]
        shard.require(not closures, "gives a torch optimizer a closure")
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        joined = update.enter_context(shard.joined([w.grad for w in weights], weights))
        shard.before_update(lambda: _saved(optimizer, weights))
        for weight, gradient in zip(weights, joined, strict=True):
            weight.grad = gradient

    def after_update(optimizer: torch.optim.Optimizer, args: tuple, kwargs: dict) -> None:
        updating.pop()
        if not updating:
            update.close()

    with (
        _BatchStatistics(moments),
        register_optimizer_step_pre_hook(before_update),
        register_optimizer_step_post_hook(after_update),
        update,
    ):
        yield
