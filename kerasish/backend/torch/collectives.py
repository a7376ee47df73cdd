"""Exchanges between the processes of one run, by `torch.distributed`."""

import atexit
import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from kerasish.backend.collectives import Joiner, Map, Moments
from kerasish.backend.torch import private
from kerasish.backend.torch.devices import default_device
from kerasish.base import ranks

__all__ = [
    "all_gather_bytes",
    "all_sum",
    "from_first",
    "keep_gradients",
    "library_joining",
    "linear_map",
    "post",
    "posted",
]

BUCKET_BYTES = 25 << 20
_FRAME = 512  # Most messages fit, with their length, and so take one exchange.


@cache
def _store() -> Any:
    from torch import distributed

    store = next(distributed.rendezvous("env://"))[0]
    # torchrun's store outlives the processes that it restarts.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return distributed.PrefixStore(f"kerasish/{attempt}", store)


@cache
def _group() -> Any:
    """Messages and CPU tensors go by gloo, and CUDA tensors by NCCL."""
    from torch import distributed

    device, backends = default_device(), "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        backends = "cpu:gloo,cuda:nccl"
    if distributed.is_initialized():  # By the script, whose own exchanges must not mix with ours.
        return distributed.new_group(backend=backends)
    distributed.init_process_group(
        backends, store=_store(), rank=ranks.rank(), world_size=ranks.count()
    )
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return None  # The default group.


@contextmanager
def _connected() -> Iterator[Any]:
    from torch import distributed

    try:
        with torch.no_grad(), private.no_subclasses():
            yield distributed
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConnectionError(str(error)) from None


def _gather_frames(message: bytes, size: int) -> list[bytes]:
    own = torch.frombuffer(bytearray(message[:size].ljust(size)), dtype=torch.uint8)
    frames = [torch.empty_like(own) for _ in range(ranks.count())]
    with _connected() as distributed:
        distributed.all_gather(frames, own, _group())
    return [frame.numpy().tobytes() for frame in frames]


def all_gather_bytes(message: bytes) -> list[bytes]:
    message = (8 + len(message)).to_bytes(8) + message
    frames = _gather_frames(message, _FRAME)
    ends = [int.from_bytes(frame[:8]) for frame in frames]
    if max(ends) > _FRAME:
        frames = _gather_frames(message, max(ends))
    return [frame[8:end] for frame, end in zip(frames, ends, strict=True)]


def _buckets(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Positions of tensors that share a dtype and a device, and that fit in one bucket."""
    buckets: list[list[int]] = []
    filling: dict[tuple, tuple[list[int], int]] = {}
    for position, x in enumerate(tensors):
        bucket, size = filling.get((x.dtype, x.device), ([], BUCKET_BYTES))
        if size + x.nbytes > BUCKET_BYTES or not bucket:
            bucket, size = [], 0
            buckets.append(bucket)
        bucket.append(position)
        filling[x.dtype, x.device] = bucket, size + x.nbytes
    return buckets


def _in_buckets(
    tensors: Sequence[Tensor], send: Callable[[Any, Tensor], tuple[Tensor, Any]]
) -> list[Tensor]:
    """`send` starts an exchange of a flat tensor, so one travels while the next is packed."""
    results = list(tensors)
    with _connected() as distributed:
        sent = [
            (bucket, *send(distributed, torch.cat([tensors[i].reshape(-1) for i in bucket])))
            for bucket in _buckets(tensors)
        ]
        for bucket, flat, work in sent:
            work.wait()
            pieces = flat.split([tensors[i].numel() for i in bucket])
            for i, piece in zip(bucket, pieces, strict=True):
                results[i] = piece.view(tensors[i].shape).to(tensors[i].dtype)
    return results


def all_sum(tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
    def send(distributed: Any, flat: Tensor) -> tuple[Tensor, Any]:
        if flat.itemsize < 4:  # Half floats would round at each term, and gloo lacks short ints.
            flat = flat.float() if flat.is_floating_point() else flat.int()
        if factor != 1:
            flat = flat.mul_(factor) if factor else flat.zero_()
        return flat, distributed.all_reduce(flat, group=_group(), async_op=True)

    return _in_buckets([x.to_dense() if x.is_sparse else x for x in tensors], send)


def from_first(tensors: Sequence[Tensor]) -> list[Tensor]:
    def send(distributed: Any, flat: Tensor) -> tuple[Tensor, Any]:
        return flat, distributed.broadcast(flat.view(torch.uint8), 0, _group(), async_op=True)

    return _in_buckets(tensors, send)


def post(key: str, message: bytes) -> None:
    with _connected():
        _store().set(key, message)


def posted(key: str) -> bytes | None:
    with _connected():
        return _store().get(key) if _store().check([key]) else None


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
