"""Makes a kerasish layer a part of the torch module that holds it, as it is in Keras.

torch has no hook for an attribute that is no module, so this wraps the methods that attach one.
"""

import functools
import gc
from collections.abc import Iterator
from typing import Any

from torch import nn, optim

from kerasish.backend.torch import private
from kerasish.backend.torch.modules import HeldLayer, Weights
from kerasish.base.context import context
from kerasish.base.errors import describe


def _is_layer(x: object) -> bool:
    return hasattr(type(x), "_kerasish_weights_for_torch")


def _detach(module: nn.Module, name: str) -> bool:
    """A layer is both on the attribute and, inside a `HeldLayer`, among the children."""
    if not _is_layer(module.__dict__.get(name)) or isinstance(module, Weights):
        return False
    del module.__dict__[name]
    private.children_of(module).pop(name, None)
    return True


def _kinds(cls: Any) -> Iterator[type]:
    for kind in cls.__subclasses__():
        yield kind
        yield from _kinds(kind)


def _refuse_late_weights(unbuilt: list[Any], optimizer: optim.Optimizer, *call: Any) -> None:
    """Before a step. Only its build tells whether a layer has weights that were missed."""
    for layer in [x for x in unbuilt if x.built]:
        known = {id(x) for group in optimizer.param_groups for x in group["params"]}
        if any(x.grad is not None and id(x) not in known for x in layer.parameters()):
            raise RuntimeError(
                f"{type(optimizer).__name__} was made before {describe(layer)} had weights, so it "
                "would not train them. Call the module once before you make the optimizer."
            )
        unbuilt.remove(layer)


def _watch_optimizers() -> None:
    make = optim.Optimizer.__init__

    @functools.wraps(make)
    def making(self: optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        unbuilt: list[Any] = []
        with context.setting(listed_unbuilt=unbuilt):
            make(self, *args, **kwargs)
        if unbuilt:
            self.register_step_pre_hook(functools.partial(_refuse_late_weights, unbuilt))

    optim.Optimizer.__init__ = making  # type: ignore[method-assign]


def install() -> None:
    if not private.has("children_of"):
        return
    _watch_optimizers()
    assign, delete, add = nn.Module.__setattr__, nn.Module.__delattr__, nn.Module.add_module

    @functools.wraps(assign)
    def assigning(self: nn.Module, name: str, value: Any) -> None:
        if _is_layer(value) and not isinstance(self, Weights):
            assign(self, name, HeldLayer(value))
            self.__dict__[name] = value
        else:
            _detach(self, name)
            assign(self, name, value)

    @functools.wraps(delete)
    def deleting(self: nn.Module, name: str) -> None:
        if not _detach(self, name):
            delete(self, name)

    @functools.wraps(add)
    def adding(self: nn.Module, name: str, module: Any) -> None:
        add(self, name, HeldLayer(module) if _is_layer(module) else module)
        self.__dict__.pop(name, None)

    for method in assigning, deleting, adding:
        setattr(nn.Module, method.__name__, method)
    # A layer that was made before torch was imported may be on a module already.
    kinds = {x for x in _kinds(nn.Module) if not x.__module__.startswith(("torch.", "kerasish."))}
    for module in [x for x in gc.get_objects() if type(x) in kinds] if kinds else ():
        for name, layer in [item for item in vars(module).items() if _is_layer(item[1])]:
            setattr(module, name, layer)
