"""Weights in parts, by FSDP2.

Each weight is a unit of its own, and is gathered where it is read and not where a layer is called.
FSDP2's usual hooks around a layer would free a weight that is also read elsewhere, by a tied
layer or a regularizer, or whose history leaves the layer by a side door, as an added loss does.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from kerasish.backend.sharding import NO_TORCH_OPTIMIZER, Whole
from kerasish.backend.torch import private, process_group
from kerasish.backend.torch.devices import default_device
from kerasish.backend.torch.traffic import connected
from kerasish.base import allocator, nest, ranks
from kerasish.base.context import context

_AGAIN = "_kerasish_again"
_BUFFERS = 3  # About as many copies of a weight as one exchange makes and frees.


@cache
def mesh() -> Any:
    from torch import distributed
    from torch.distributed.device_mesh import DeviceMesh

    device = default_device()
    if process_group.travels_from(device).type != device.type:
        raise RuntimeError(
            f"FullySharded: tensors cannot travel between these {device.type} devices. Give each "
            "process a GPU of its own with NCCL, set KERASISH_DEVICE=cpu, or use DataParallel."
        )
    group: Any = process_group.group() or distributed.group.WORLD
    return DeviceMesh.from_group(group, device.type)


class _Unit(nn.Module):
    def __init__(self, size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(size, dtype=dtype, device="meta"))

    def forward(self) -> Tensor:
        return self.weight.clone()  # FSDP2 frees the original.


class _Sharded:
    def __init__(self, part: Tensor) -> None:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        # Half floats would round at each term.
        policy = MixedPrecisionPolicy(reduce_dtype=torch.promote_types(part.dtype, torch.float32))
        unit: Any = _Unit(len(part) * ranks.count(), part.dtype)
        self.unit: Any = unit
        fully_shard(unit, mesh=mesh(), reshard_after_forward=True, mp_policy=policy)
        self.unit.to_empty(device=default_device())
        self.unit.set_unshard_in_backward(False)
        self.part = nn.Parameter(self.unit.weight.detach().to_local().copy_(part), False)
        self.edge: Any = None  # Into the history of one call of the unit. It serves for all.
        self._give_back()

    def _give_back(self) -> None:
        """An exchange's buffers leave holes in the heap, which would add up to the whole model."""
        if self.part.is_cpu:
            allocator.give_back(_BUFFERS * ranks.count() * self.part.nbytes)

    def gather(self) -> Tensor:
        self._give_back()
        with connected(), torch.inference_mode(False):
            if self.edge is None:
                with torch.enable_grad():
                    self.edge = torch.autograd.graph.get_gradient_edge(whole := self.unit())
            else:
                self.unit.unshard()
                whole = self.unit.weight.detach().clone()
            self.unit.reshard()
            return whole.detach()

    def join(self, part: Tensor) -> Tensor:
        whole = part.new_empty(ranks.count(), len(part))
        with connected() as distributed:
            distributed.all_gather(list(whole), part.contiguous(), mesh().get_group())
        return whole.view(-1)

    def reduce(self, padded: Tensor) -> Tensor:
        if self.edge is None:
            self.gather()
        self._give_back()
        with connected():
            torch.autograd.backward([self.edge], [padded], retain_graph=True)
            gradient, self.unit.weight.grad = self.unit.weight.grad, None
            return gradient.to_local()


def sharded(part: Tensor) -> _Sharded:
    with private.no_subclasses(), torch.inference_mode(False), torch.no_grad():
        return _Sharded(part)


# --- History that holds no whole weight.


def mark_gathered(x: Tensor, again: Callable[[], Tensor]) -> Callable[[], bool]:
    setattr(x.untyped_storage(), _AGAIN, again)  # Views of `x` have the same one.
    if x.is_inference():
        return bool
    probe, version = x.detach(), private.version(x)
    probe.data = x.new_empty(0)  # It goes on sharing the count of versions.
    return lambda: private.version(probe) != version


def _pack(x: Tensor) -> Callable[[], Tensor]:
    with private.no_subclasses():
        is_dense = x.layout is torch.strided and not x.is_nested
        if is_dense and (again := getattr(x.untyped_storage(), _AGAIN, None)):
            view = x.shape, x.stride(), x.storage_offset()
            return lambda: again().as_strided(*view)
        kept = x.detach()
    version = private.version(kept)

    def unpack() -> Tensor:
        if private.version(kept) != version:  # Under hooks, torch leaves this check out.
            raise RuntimeError(
                f"A tensor of shape {tuple(kept.shape)} that the gradient needs has been modified "
                "by an inplace operation. Write that operation so that it makes a new tensor."
            )
        return kept

    return unpack


def regathering() -> AbstractContextManager[Any]:
    return torch.autograd.graph.saved_tensors_hooks(_pack, lambda unpack: unpack())


# --- Placeholders.

_NEED_NO_VALUES = """
    __hash__ __len__ dim element_size get_device is_complex is_floating_point is_inference
    ndimension nelement new_empty new_full new_ones new_zeros numel size
"""
_DESCRIBING = {getattr(Tensor, name) for name in _NEED_NO_VALUES.split()}
_VIEWS = {"T", "mT", "H", "mH", "real", "imag"}
_HOOKS = {Tensor.register_hook, Tensor.register_post_accumulate_grad_hook}


class _View:
    """Some of a `Whole`, which a change in place reaches."""

    def __init__(self, base: Whole, view: Tensor) -> None:
        self.base: Whole = base.base if isinstance(base, _View) else base
        self.part, self.shape = base.part, tuple(view.shape)
        self.place = view.shape, view.stride(), view.storage_offset()

    def read(self) -> Tensor:
        return self.base.read().detach().clone().as_strided(*self.place)

    def write(self, value: Tensor) -> None:
        changed = self.base.read().detach().clone()
        changed.as_strided(*self.place).copy_(value)
        self.base.write(changed)


class _Placeholder(Tensor):
    """Its own memory is one NaN, so code that reads it past these hooks cannot go unnoticed."""

    whole: Any  # A `Whole`, or a `_View` of one.
    has_history: bool

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        is_field = getattr(func, "__name__", "") == "__get__"
        if func in _DESCRIBING or (is_field and func.__self__.__name__ not in _VIEWS):  # type: ignore[attr-defined]
            with private.no_subclasses():
                return func(*args, **(kwargs or {}))
        if func in _HOOKS:
            raise NotImplementedError("A sharded weight takes no hooks. Use DataParallel.")
        read: list[tuple[Whole, Tensor, object]] = []

        def gathered(x: Any) -> Any:
            if not isinstance(x, _Placeholder):
                return x
            with torch.inference_mode(False):  # Or else no change would be counted.
                value = x.__kerasish_tensor__()
            read.append((x.whole, value, private.version(value)))
            return value

        values, keywords = nest.map_leaves(gathered, (args, kwargs or {}))
        result = func(*values, **keywords)
        for whole, value, version in read:
            if private.version(value) != version:
                whole.write(value)
        # As in `weight.data[0].zero_()`, with which modules are initialized.
        if context.call is None and len(read) == 1 and args and read[0][1] is values[0]:
            is_plain = type(result) is Tensor and result.layout is torch.strided
            is_plain = is_plain and not result.requires_grad and result.dtype == values[0].dtype
            if is_plain and result.untyped_storage() is values[0].untyped_storage():
                return placeholder(_View(read[0][0], result), False)
        return result

    def __kerasish_tensor__(self) -> Tensor:
        value = self.whole.read()
        return value if self.has_history else value.detach()

    def assign(self, value: Tensor) -> None:
        if value.dtype != self.dtype or value.shape != self.shape or value.device != self.device:
            raise ValueError(
                f"A sharded weight of {self.dtype} and shape {tuple(self.shape)} on {self.device} "
                "keeps all three. Convert or move a module before a layer gets it."
            )
        self.whole.write(value)

    def detach(self) -> Tensor:
        return placeholder(self.whole, False)

    data = property(detach, assign)

    def is_contiguous(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if not self.has_history:
            return self.clone().requires_grad_(requires_grad)
        self.whole.part.requires_grad_(requires_grad)
        return self

    requires_grad = property(
        lambda self: self.has_history and self.whole.part.requires_grad,
        lambda self, requires_grad: self.requires_grad_(requires_grad),
    )

    @property
    def grad(self) -> Tensor | None:
        part = self.whole.part.grad if self.has_history else None
        return None if part is None else placeholder(self.whole.like(part), False)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        whole = behind_placeholder(gradient)
        own = whole.part if whole else gradient if gradient is None else self.whole.cut(gradient)
        self.whole.part.grad = own

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<sharded tensor of shape {tuple(self.shape)} and {self.dtype}>"

    def _copy(self) -> Tensor:
        value = self.whole.read().detach()
        return nn.Parameter(value, self.requires_grad) if self.has_history else value

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._copy().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self._copy()


class _Weight(_Placeholder, nn.Parameter):
    __torch_function__ = vars(_Placeholder)["__torch_function__"]


@cache
def _refuse_torch_optimizers() -> None:
    def check(optimizer: torch.optim.Optimizer, *call: Any) -> None:
        if any(isinstance(x, _Weight) for group in optimizer.param_groups for x in group["params"]):
            raise NotImplementedError(f"{type(optimizer).__name__}: {NO_TORCH_OPTIMIZER}")

    register_optimizer_step_pre_hook(check)


def placeholder(whole: Whole | _View, is_weight: bool, parameter: Tensor | None = None) -> Tensor:
    _refuse_torch_optimizers()
    with private.no_subclasses():
        x: Any = whole.part.new_full((), math.nan).expand(whole.shape)
    if parameter is not None:
        parameter.data, x = x, parameter
    x.__class__ = _Weight if is_weight else _Placeholder
    x.whole, x.has_history = whole, is_weight
    return x


def behind_placeholder(x: object) -> Whole | None:
    return x.whole if isinstance(x, _Placeholder) else None


def takes_placeholders(module: nn.Module) -> bool:
    # The one reads its parameters in C++, and cuDNN moves the other's into memory of its own.
    return not isinstance(module, torch.jit.ScriptModule | nn.RNNBase)
