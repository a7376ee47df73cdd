"""Reads and switches users' `nn.Module`s, and presents a model as one."""

import copy as copying
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils.weak import WeakIdKeyDictionary

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device
from kerasish.base.context import context

_CLAIM, _CLAIMED = "_kerasish_claim", object()  # A pickled copy gets another object.
_RECURRENT = nn.LSTM, nn.GRU, nn.RNN
_first_met = WeakIdKeyDictionary()  # For a bare tensor, the step, until its gradient is taken.


def claim(weight: Tensor) -> Tensor:
    weight.__dict__[_CLAIM] = _CLAIMED
    return weight


def is_claimed(x: Tensor) -> bool:
    return x.__dict__.get(_CLAIM) is _CLAIMED


def _waits_for_training(leaf: Tensor, step: int) -> bool:
    if (first := _first_met.get(leaf)) is None:
        first = _first_met[leaf] = [step]
        leaf.register_hook(lambda _: first.clear())
    return first not in ([], [step])


def parameters_behind(outputs: list[Any], since: list[Any], step: int = 0) -> list[Tensor]:
    stack = [getattr(y, "grad_fn", None) for y in outputs]
    seen = {None, *(getattr(y, "grad_fn", None) for y in since)}
    leaves = [y for y in outputs if getattr(y, "requires_grad", False)]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += [earlier for earlier, _ in node.next_functions]  # type: ignore[union-attr]
            leaves.append(getattr(node, "variable", None))
    leaves = [x for x in leaves if x is not None and x.is_leaf]
    return [x for x in leaves if isinstance(x, nn.Parameter) or _waits_for_training(x, step)]


def _lazy_parts(module: nn.Module) -> list[Any]:
    parts: list[Any] = [part for part in module.modules() if isinstance(part, LazyModuleMixin)]
    return [part for part in parts if part.has_uninitialized_params()]


def is_lazy(x: Any) -> bool:
    return bool(_lazy_parts(x)) if isinstance(x, nn.Module) else nn.parameter.is_lazy(x)


def make_usable(x: Tensor) -> None:
    if (device := current_device()).type != "cpu" and x.device.type == "cpu":
        x.data = x.data.to(device)


def make_contiguous(x: Tensor) -> None:
    if not x.is_contiguous():
        x.data = x.data.contiguous()


def module_parts(module: nn.Module) -> tuple[dict, dict, dict]:
    if isinstance(module, KerasishModel):
        return {}, {}, {}  # Its weights are found through its model.
    parameters = {name: x for name, x in private.parameters_of(module).items() if x is not None}
    buffers = {name: x for name, x in private.buffers_of(module).items() if x is not None}
    for x in (*parameters.values(), *buffers.values()):
        make_usable(x)
    for name in private.unsaved_buffers_of(module):
        buffers.pop(name, None)
    parts = {
        name: part.kerasish_model if isinstance(part, HeldLayer) else part
        for name, part in private.children_of(module).items()
        if name not in vars(module)  # A layer that is found on its attribute.
    }
    return parameters, buffers, parts


def module_buffers(module: nn.Module) -> Mapping[str, Tensor | None]:
    return private.buffers_of(module)


def module_state(module: nn.Module) -> dict[str, Any]:
    return module.state_dict(keep_vars=True)


def unsaved_state(module: nn.Module) -> list[str]:
    known = set(map(id, (*module.parameters(), *module.buffers())))
    return [key for key, x in module_state(module).items() if id(x) not in known]


def _is_frozen(module: nn.Module) -> bool:
    flags = [x.requires_grad for x in module.parameters()]
    return bool(flags) and not any(flags)


def _ready_for_backward(part: Any, *args: Any, **kwargs: Any) -> Any:
    """cuDNN has a backward pass only in training mode, which without dropout is the same."""
    if torch.is_grad_enabled() and not part.training:
        own, part = vars(part), object.__new__(type(part))
        vars(part).update(own, training=True, dropout=0.0)
    return type(part).forward(part, *args, **kwargs)


def switch_module(module: nn.Module, training: bool, frozen: bool) -> Callable[[], None]:
    before = [(part, part.training) for part in module.modules()]
    # An override of `train` may do more than set flags. An exported program refuses the call.
    is_custom = any(
        type(part).train is not nn.Module.train or "train" in vars(part) for part, _ in before
    )

    def set_modes(mode: bool, flags: list[tuple[nn.Module, bool]]) -> None:
        if is_custom:
            with suppress(NotImplementedError):
                module.train(mode)
        for part, flag in flags:
            if part.training != flag:
                part.training = flag

    set_modes(training, [] if is_custom else [(part, training) for part, _ in before])
    for part, _ in before if training else ():
        if hasattr(type(part), "reset_running_stats") and (
            frozen or _is_frozen(part if getattr(part, "affine", True) else module)
        ):
            part.training = False
    # The optimizers take dense gradients.
    sparse = [p for p, _ in before if isinstance(p, nn.Embedding | nn.EmbeddingBag) and p.sparse]
    for part in sparse:
        part.sparse = False
    recurrent = [] if training or current_device().type == "cpu" else [p for p, _ in before]
    recurrent = [p for p in recurrent if type(p) in _RECURRENT and "forward" not in vars(p)]
    for rnn in recurrent:
        vars(rnn)["forward"] = partial(_ready_for_backward, rnn)

    def back() -> None:
        set_modes(before[0][1], before)
        for part in sparse:
            part.sparse = True
        for rnn in recurrent:
            del vars(rnn)["forward"]

    return back


@contextmanager
def initializing_in(
    module: nn.Module, scope: Callable[[], AbstractContextManager[Any]]
) -> Iterator[None]:
    def initialize(part: Any, args: tuple, kwargs: dict) -> None:
        if getattr(part, "has_uninitialized_params", bool)():
            with scope():
                part.initialize_parameters(*args, **kwargs)

    with ExitStack() as hooks:
        for part in _lazy_parts(module):
            hooks.enter_context(
                part.register_forward_pre_hook(initialize, prepend=True, with_kwargs=True)
            )
        yield


def observing(module: nn.Module, observe: Callable[[Any, Any], None]) -> AbstractContextManager:
    if isinstance(module, ScriptModule):
        return nullcontext()
    return module.register_forward_hook(lambda part, args, outputs: observe(part, outputs))


def reinitialized(module: nn.Module) -> nn.Module:
    private.need("clone torch modules", "reset_attention")
    clone = copying.deepcopy(module)
    for part in reversed(list(clone.modules())):  # An outer part may redo the inner ones.
        for name in ("reset_parameters", private.RESET):
            getattr(part, name, bool)()
    return clone


class _Storages(UserDict):
    """A module's table of tensors, read from variables each time: their storage can be replaced."""

    def __getitem__(self, name: str) -> Tensor:
        return self.data[name].for_torch

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        if tensor is not self[name]:
            self.data[name].storage = tensor


class Weights(nn.Module):
    """One step of the paths to a model's weights."""

    def __init__(self) -> None:
        super().__init__()
        private.set_tables(self, _Storages(), _Storages())

    def __setattr__(self, name: str, value: Any) -> None:
        table = private.parameters_of(self)
        table = table if name in table else private.buffers_of(self)
        if isinstance(value, Tensor) and name in table:
            table[name] = value
        else:
            super().__setattr__(name, value)


class KerasishModel(Weights):
    """A kerasish model, which is `kerasish_model`, over the very same weights."""

    def __init__(self, model: Any, run: Callable, variables: Mapping[str, Any]) -> None:
        super().__init__()
        self.kerasish_model, self._kerasish_run = model, run
        for path, variable in variables.items():
            node: Any = self
            *route, name = path.split(".")
            for step in route:
                if step not in (children := private.children_of(node)):
                    children[step] = Weights()
                node = children[step]
            table_of = private.parameters_of if variable.is_parameter else private.buffers_of
            table_of(node).data[name] = variable

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._kerasish_run(self.kerasish_model, self.training, args, kwargs)

    def checked_conversion(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        for x in {x.dtype: x for x in (*self.parameters(), *self.buffers())}.values():
            if (wanted := fn(x.new_empty(0)).dtype) != x.dtype:
                raise TypeError(
                    f"Cannot convert the weights of {self.kerasish_model.name!r} from {x.dtype} "
                    f"to {wanted}: a layer's dtype is fixed. Pass dtype= when making its layers."
                )
        return private.convert_module(self, fn, recurse)


class _PresentStorages(_Storages):
    """A layer's parameters or its buffers, listed anew each time: it may be built at any time."""

    def __init__(self, layer: Any, of_parameters: bool) -> None:
        self.layer, self.of_parameters, self.data = layer, of_parameters, {}

    def __iter__(self) -> Iterator[str]:
        if not self.layer.built and context.listed_unbuilt is not None:
            context.listed_unbuilt.append(self.layer)
        weights = self.layer._kerasish_weights_for_torch().items()
        self.data = {path: v for path, v in weights if v.is_parameter == self.of_parameters}
        return iter(self.data)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in self.data or any(name == path for path in self)

    def copy(self) -> Any:
        return dict(self.items())


class HeldLayer(KerasishModel):
    """Stands for a kerasish layer among the children of a torch module, and has its attributes."""

    def __init__(self, layer: Any) -> None:
        nn.Module.__init__(self)
        vars(self)["kerasish_model"] = layer
        private.set_tables(self, _PresentStorages(layer, True), _PresentStorages(layer, False))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.kerasish_model(*args, **kwargs)

    def extra_repr(self) -> str:
        return repr(self.kerasish_model)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "kerasish_model" not in vars(self):
            raise AttributeError(f"HeldLayer has no attribute {name!r}.")
        with suppress(AttributeError):
            return super().__getattr__(name)
        return getattr(self.kerasish_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":
            vars(self)[name] = value
            self.kerasish_model._kerasish_set_training(value)
        elif (
            name.startswith("_")
            or isinstance(value, Tensor)
            or not hasattr(self.kerasish_model, name)
        ):
            super().__setattr__(name, value)
        else:
            setattr(self.kerasish_model, name, value)


setattr(KerasishModel, private.CONVERT, KerasishModel.checked_conversion)


def model_as_module(model: Any, run: Callable, variables: Mapping[str, Any]) -> nn.Module:
    private.need("present a model as a module", "convert_module")
    return KerasishModel(model, run, variables)
