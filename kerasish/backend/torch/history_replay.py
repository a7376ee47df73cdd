"""What torch holds that a second run of some code must find as the first run did."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.modules import Weights
from kerasish.backend.torch.plain_calls import PlainCall, plain_call_of

_SAMPLED = 61  # A prime, so that the values do not all come from one column.
_TOLERANCE = 1e-5  # Of a tensor's largest value. A GPU may add in another order the second time.


def _sample(tensors: Sequence[Tensor]) -> list[Tensor]:
    with private.no_subclasses():
        flat = (x.detach().reshape(-1) for x in tensors if x.layout is torch.strided)
        return [x[:: len(x) // _SAMPLED | 1].clone() for x in flat if len(x)]


def _agree(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    scale = float(first.abs().nan_to_num(posinf=0).max()) if first.is_floating_point() else 0
    return torch.allclose(first, second, _TOLERANCE, _TOLERANCE * scale, equal_nan=True)


def _buffers(module: nn.Module) -> dict[str, Tensor]:
    if isinstance(module, Weights):  # These are variables, whose reads the journal repeats.
        return {}
    made = ((name, x) for name, x in private.buffers_of(module).items() if x is not None)
    return {k: x for k, x in made if not nn.parameter.is_lazy(x) and x.layout is torch.strided}


def _parameters(module: nn.Module) -> list[Tensor]:
    made = () if isinstance(module, Weights) else private.parameters_of(module).values()
    return [x for x in made if isinstance(x, nn.Parameter) and not nn.parameter.is_lazy(x)]


class Replay:
    def __init__(self, earlier: "Replay | None") -> None:
        kind = current_device().type
        self._autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        # By id, each module that was called, with its mode and its buffers before that.
        self.modules: dict[int, tuple[nn.Module, bool, dict[str, Tensor]]] = {}
        self._flags: list[tuple[Tensor, bool]] = []  # A frozen layer's are off only in its call.
        self._plain_calls: dict[nn.Module, PlainCall] = {}  # As a layer's call had set.
        self._earlier = earlier.modules if earlier else {}
        self._sample: list[Tensor] | None = None

    def note(self, named: Iterable[Any]) -> None:
        for module in named:
            if isinstance(module, nn.Module) and id(module) not in self.modules:
                for part in module.modules():  # A scripted module calls no hooks for its parts.
                    if id(part) not in self.modules:
                        mode = getattr(part, "training", False)
                        self.modules[id(part)] = part, mode, self._copies(part)
                        self._flags += [(x, x.requires_grad) for x in _parameters(part)]
                        if plain_call := plain_call_of(part):
                            self._plain_calls[part] = plain_call

    def first(self) -> AbstractContextManager[Any]:
        thread = threading.get_ident()
        return nn.modules.module.register_module_forward_pre_hook(
            lambda module, _: self.note([module]) if threading.get_ident() == thread else None
        )

    def _copies(self, module: nn.Module) -> dict[str, Tensor]:
        """Of its buffers. One that has not changed is shared with the earlier iterations."""
        earlier = self._earlier[id(module)][2] if id(module) in self._earlier else {}
        return {
            name: earlier[name] if name in earlier and torch.equal(x, earlier[name]) else x.clone()
            for name, x in _buffers(module).items()
        }

    @contextmanager
    def again(self) -> Iterator[None]:
        with ExitStack() as stack, torch.enable_grad(), torch.autocast(*self._autocast):
            for module, mode, copies in self.modules.values():
                if getattr(module, "training", False) != mode:
                    stack.callback(setattr, module, "training", not mode)
                    module.training = mode
                for name, x in _buffers(module).items():
                    stack.callback(private.buffers_of(module).__setitem__, name, x)
                    private.buffers_of(module)[name] = copies.get(name, x).clone()
            for module, plain_call in self._plain_calls.items():
                if plain_call_of(module) is None:
                    stack.enter_context(plain_call.installed())
            for x, flag in self._flags:
                if x.requires_grad != flag:
                    stack.callback(x.requires_grad_, not flag)
                    x.requires_grad_(flag)
            with private.with_overrides():
                yield

    def expect(self, tensors: Sequence[Tensor]) -> None:
        self._sample = _sample(tensors)

    def agrees(self, tensors: Sequence[Tensor]) -> bool:
        if self._sample is None:
            return True
        sample = _sample(tensors)
        return len(sample) == len(self._sample) and all(map(_agree, self._sample, sample))
