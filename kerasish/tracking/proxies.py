"""Variables that stand for torch's parameters and buffers, which stay where the user put them."""

import weakref
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.context import context
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Tensor
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable

# One for each tensor, so that tied ones count once and optimizers know them again. The ledgers of
# their owners keep them alive, and nothing is written on the user's objects.
_known: "weakref.WeakValueDictionary[Any, Proxy]" = weakref.WeakValueDictionary()
# By id, the parameters that some owner holds through `no_dependency`.
opted_out: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()


class Proxy(Variable):
    """It reads its shape and dtype each time, since torch may change both in place."""

    is_read_directly = True

    def __init__(self, source: Any, key: str | None = None) -> None:
        self.source, self.key = source, key
        self.name = self.path = ""  # From its first owner.
        self._regularizer = self._constraint = None
        self.made_at, self.made_by = 0, None  # When a walk first meets it must not decide order.
        _known[id(source), key] = self

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return TensorShape(self.storage.shape)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        name = str(self.storage.dtype).removeprefix("torch.")
        if name not in dtypes.NAMES or name.startswith("complex"):
            raise ValueError(
                f"The torch tensor {self.path!r} has dtype {name}, expected a real float, an "
                "integer or a bool. Convert it, or opt out with tracking.no_dependency."
            )
        return name

    @property
    def value(self) -> Tensor:
        """Outside a call, the module's very tensor."""
        return super().value if context.call else self.__kerasish_tensor__()

    def _detached_alias(self, tapes: tuple[Any, ...]) -> Tensor:
        return self.storage

    def writable(self) -> Tensor:
        kernels.make_contiguous(self.storage)  # Fused updates and file reads ignore strides.
        return self.storage

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _known[id(self.source), self.key] = self
        self.allow_gradient(True)
        self.place()


class TorchParameter(Proxy):
    """Its `trainable` is the parameter's `requires_grad`."""

    is_parameter = True
    _held_back = False

    @property
    def storage(self) -> Tensor:
        return self.source

    @storage.setter
    def storage(self, tensor: Tensor) -> None:
        raise RuntimeError(
            f"{self.path!r} belongs to a torch module or attribute, and cannot be swapped from "
            "outside. Copy values into it, or assign the new parameter there."
        )

    @property
    def trainable(self) -> bool:
        return self._held_back or self.storage.requires_grad

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._held_back = False
        kernels.set_differentiable(self.storage, bool(trainable))
        structure.changed()

    def allow_gradient(self, allowed: bool) -> None:
        if self.trainable:
            self._held_back = not allowed
            kernels.set_differentiable(self.storage, allowed)


class TorchBuffer(Proxy):
    """It goes by its module and its name, since a module may assign a new tensor to that."""

    @property
    def storage(self) -> Tensor:
        return getattr(self.source, str(self.key))

    @storage.setter
    def storage(self, tensor: Tensor) -> None:
        setattr(self.source, str(self.key), tensor)

    @property
    def trainable(self) -> bool:
        return False

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if trainable:
            raise ValueError(f"{self.path!r} is a torch buffer, so it cannot train.")

    def allow_gradient(self, allowed: bool) -> None:
        """A buffer is never differentiated."""

    def overwrite(self, value: Tensor) -> None:
        if self.storage is None or tuple(value.shape) != self.shape:  # Undoing a new tensor.
            self.storage = value
        else:  # Unseen by a pending backward pass, as a BatchNorm's own update is.
            kernels.assign(kernels.detached_alias(self.storage), value)


def for_parameter(parameter: Tensor, stays_whole: bool = False) -> Proxy | None:
    """There is none for a variable's own storage, nor yet for a lazy parameter."""
    if kernels.is_claimed(parameter) or kernels.is_lazy(parameter):
        return None
    if (known := _known.get((id(parameter), None))) is not None:
        return known
    kernels.make_usable(parameter)
    proxy = TorchParameter(parameter)
    proxy.stays_whole = stays_whole
    proxy.place()
    return proxy


def module_contents(module: Any) -> list[tuple[str, Any]]:
    """What the walk sees in a torch module, under the names of its `state_dict`."""
    parameters, buffers, parts = kernels.module_parts(module)
    for name, tensor in (parameters | buffers).items():
        if kernels.is_claimed(tensor):
            raise ValueError(
                f"{type(module).__name__}: {name!r} is the tensor of a kerasish Variable, which "
                "would then have two owners. Keep the Variable itself on the module's attribute."
            )
    items: list[tuple[str, Any]] = list(parameters.items())
    if Variable.placement is not None and not kernels.takes_placeholders(module):
        items = [(name, for_parameter(x, stays_whole=True)) for name, x in items]
    for name, tensor in buffers.items():
        if not kernels.is_lazy(tensor):
            known = _known.get((id(module), name))
            items.append((name, TorchBuffer(module, name) if known is None else known))
    ours = [(name, x) for name, x in vars(module).items() if _is_ours(x)]
    return [*items, *parts.items(), *ours]


def _is_ours(x: Any) -> bool:
    return isinstance(x, Variable) or hasattr(type(x), "_kerasish_holdings")
