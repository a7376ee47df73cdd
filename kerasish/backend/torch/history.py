"""Gradients that users define, and where the values for a backward pass are kept."""

import ctypes
import operator
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn import Parameter

from kerasish.backend.history import Backward, CompactPack, Fetch, Pack
from kerasish.backend.torch import private
from kerasish.backend.torch.autodiff import is_within
from kerasish.backend.torch.history_replay import Replay
from kerasish.base import allocator, swap_file

_LEAST_BLOCK = 256  # Bytes. A note of where a smaller one is would be larger than it.
_ALWAYS_HASHED = 32  # Later blocks are hashed only if a few of their bytes match an earlier one's.
_MOST_RELOADED = 8  # Swapped blocks that stay in memory while their parts are being read.


def is_recording() -> bool:
    return torch.is_grad_enabled()


def is_differentiable(x: Tensor) -> bool:
    return x.requires_grad


def comes_from(
    x: Tensor, roots: Sequence[Tensor], periods: Sequence[Sequence[int]], or_weights: bool
) -> bool:
    ends = {id(root) if root.grad_fn is None else root.grad_fn for root in roots}
    stack: list[Any] = [x.grad_fn]
    seen = {None}
    while stack:
        node = stack.pop()
        leaf = getattr(node, "variable", None) if node else x
        if node in ends or id(leaf) in ends or (or_weights and isinstance(leaf, Parameter)):
            return True
        if node not in seen and is_within(node, periods):
            seen.add(node)
            stack += [earlier for earlier, _ in node.next_functions if earlier]
    return False


class DefinedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple, *inputs: Tensor) -> tuple[Tensor, ...]:
        values, ctx.gradient, keeps_outputs, keeps_inputs = given
        outputs = tuple(y.detach() for y in values)
        ctx.cut = len(outputs) * keeps_outputs
        ctx.save_for_backward(*outputs[: ctx.cut], *inputs * keeps_inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        kept = ctx.saved_tensors
        with private.with_overrides():  # Off in a backward pass, and users' tensors need it.
            return None, *ctx.gradient(upstream, kept[: ctx.cut], kept[ctx.cut :])


def checkpoint(function: Callable[..., Any], *args: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(function, *args, use_reentrant=False)


def with_gradient(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    backward: Backward,
    keeps_outputs: bool,
    keeps_inputs: bool,
) -> Sequence[Tensor]:
    # An identity's result must not be its input's memory, which may be a weight's.
    given = {x.untyped_storage() for x in inputs}
    values = [y.detach().clone() if y.untyped_storage() in given else y for y in outputs]
    return DefinedGradient.apply((values, backward, keeps_outputs, keeps_inputs), *inputs)


def _bytes_of(x: Tensor) -> memoryview:
    """The whole storage of a tensor on the host. It is valid while `x` lives."""
    storage = x.untyped_storage()
    return memoryview((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())).cast("B")


def _storage_swapped_out(x: Tensor) -> Callable[[], torch.UntypedStorage]:
    size, device = x.untyped_storage().nbytes(), x.device
    if not x.is_cpu:
        on_host = torch.empty(0, dtype=torch.uint8, device=device).set_(x.untyped_storage()).cpu()
        return lambda: on_host.to(device).untyped_storage()
    read = swap_file.store(_bytes_of(x))
    allocator.give_back(size)

    def fetch() -> torch.UntypedStorage:
        buffer = torch.empty(size, dtype=torch.uint8, device=device)
        read(_bytes_of(buffer))
        allocator.give_back(size)  # It takes the place of one that was read before.
        return buffer.untyped_storage()

    return fetch


def _view(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)


def _layout(x: Tensor) -> tuple:
    return x.dtype, x.storage_offset(), x.shape, x.stride()


def swapped_out(x: Tensor) -> Fetch:
    x = x.clone(memory_format=torch.contiguous_format)
    if not x.numel():
        return lambda: x
    fetch, layout = _storage_swapped_out(x), _layout(x)
    x.data = x.new_empty(0)  # Its history stays.

    def refilled() -> Tensor:
        with torch.inference_mode(x.is_inference()):
            x.data = _view(fetch(), *layout)
        return x

    return refilled


def _unchanged(x: Tensor, version: int) -> Tensor:
    """torch checks this for what it keeps itself, and not for what a hook keeps."""
    if private.version(x) != version:
        raise RuntimeError(
            f"A tensor of shape {tuple(x.shape)} that a gradient needs was modified by an "
            "inplace operation. Write x = x + y, not x += y, and change weights only after the "
            "backward pass."
        )
    return x


def kept_as_it_is(x: Tensor) -> Fetch:
    return partial(_unchanged, x.detach(), private.version(x))


class _Block:
    """One storage that the backward pass needs, however many views of it are kept."""

    __slots__ = ("__weakref__", "elsewhere", "layout", "storage", "tensor", "version")

    def __init__(self, x: Tensor, storage: torch.UntypedStorage) -> None:
        self.tensor: Any = x.detach()
        self.storage: Any = storage
        self.version, self.layout = private.version(x), _layout(x)
        self.elsewhere: Callable[[], torch.UntypedStorage] | None = None

    def fetch(self) -> torch.UntypedStorage:
        if self.elsewhere:
            return self.elsewhere()
        _unchanged(self.tensor, self.version)
        return self.storage

    def view(self, layout: tuple) -> Tensor:
        if not self.elsewhere and layout == self.layout:
            return _unchanged(self.tensor, self.version)
        return _view(self.fetch(), *layout)

    def part(self, layout: tuple, reloaded: "deque[weakref.ref[_Block]]") -> Tensor:
        """A row of many. To read the whole block again for each would take quadratic time."""
        if not self.elsewhere:
            return self.view(layout)
        if (storage := self.storage) is None:
            storage = self.storage = self.elsewhere()
            reloaded.append(weakref.ref(self))
            if len(reloaded) > _MOST_RELOADED and (oldest := reloaded.popleft()()):
                oldest.storage = None
        return _view(storage, *layout)


class _CompactPack:
    """A block is left alone while anything else holds it: a weight, an input, a live result."""

    def __init__(self, swap: bool) -> None:
        self.swap = swap
        self.shared: dict[tuple[int, int], weakref.ref[_Block]] = {}
        self.next_sweep = 0
        self.reloaded: deque[weakref.ref[_Block]] = deque()
        self.samples: set[int] = set()
        self.by_content: weakref.WeakValueDictionary[bytes, _Block] = weakref.WeakValueDictionary()

    def __call__(self, x: Any) -> Fetch:
        with private.no_subclasses():
            is_unusual = x.is_nested or x.is_complex() or x.is_neg()
            is_unusual = is_unusual or type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
            storage = x.untyped_storage() if x.layout is torch.strided and not is_unusual else None
            if storage is None or storage.nbytes() < _LEAST_BLOCK or not storage.data_ptr():
                return kept_as_it_is(x)
            key = private.storage_handle(storage), private.version(x)
            block = self.shared[key]() if key in self.shared else None
            if block is None:
                if len(self.shared) >= self.next_sweep:
                    self.settle()
                block = _Block(x, storage)
                self.shared[key] = weakref.ref(block)
            if self.swap and 2 * x.nbytes <= storage.nbytes():
                return partial(block.part, _layout(x), self.reloaded)
            return partial(block.view, _layout(x))

    def settle(self) -> None:
        for key, reference in list(self.shared.items()):
            block = reference()
            # The two users are the block's own tensor and storage.
            if block is None or private.storage_users(key[0]) <= 2:
                del self.shared[key]
                if block is not None and private.version(block.tensor) == block.version:
                    self._put_away(block)
        self.next_sweep = len(self.shared) * 9 // 8 + 1

    def _put_away(self, block: _Block) -> None:
        if (twin := self._first_like(block)) is not block:
            block.elsewhere = twin.fetch
        elif self.swap:
            block.elsewhere = _storage_swapped_out(block.tensor)
        if block.elsewhere:
            block.tensor = block.storage = None

    def _first_like(self, block: _Block) -> _Block:
        """Finds the copies that a body makes of what never changes, such as a weight's cast."""
        if not block.tensor.is_cpu:  # Reading a value would wait for the GPU.
            return block
        data = _bytes_of(block.tensor)
        sample = hash((len(data), data[:: len(data) // 61 | 1].tobytes()))
        is_suspect = sample in self.samples or len(self.samples) < _ALWAYS_HASHED
        self.samples.add(sample)
        if not is_suspect:
            return block
        import xxhash

        return self.by_content.setdefault(xxhash.xxh3_128_digest(data), block)


class _PlainPack:
    __call__ = staticmethod(kept_as_it_is)

    def settle(self) -> None:
        pass


def compact_pack_hook(swap: bool) -> CompactPack:
    if swap:
        private.need("swap a loop's memory", "storage_users")
    return _CompactPack(swap) if private.has("storage_users") else _PlainPack()


def saved_tensors_hooks(pack: Pack) -> AbstractContextManager[Any]:
    return torch.autograd.graph.saved_tensors_hooks(pack, operator.call)


def current_pack_hook() -> Pack | None:
    if not private.has("may_hook_saved"):
        return kept_as_it_is
    if not private.may_hook_saved():  # As under `torch.func`.
        return lambda x: x.detach
    hooks = private.top_saved_hooks(False)
    return hooks and (lambda x: partial(hooks[1], hooks[0](x)))


def replay(earlier: Any) -> Replay:
    return Replay(earlier)
