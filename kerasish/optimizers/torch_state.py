"""Variables that stand for a torch optimizer's state, which stays where torch keeps it."""

import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from kerasish.backend.selection import kernels
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Config, Shape, Tensor
from kerasish.tracking import structure
from kerasish.tracking.variable import HostScalar, Variable


class Entry(NamedTuple):
    """One item of a parameter's state."""

    shape: Shape
    dtype: str
    on_host: Any  # For a number, or a scalar that stays off the parameter's device: one like it.


def step(optimizer: Any, gradients: dict[Tensor, Tensor]) -> None:
    """With these gradients and no others. Each `.grad` is left as it was."""
    before = {p: p.grad for group in optimizer.param_groups for p in group["params"]}
    optimizer._kerasish_is_joined = True  # Other processes' gradients are in these already.
    try:
        for parameter in before:
            parameter.grad = gradients.get(parameter)
        optimizer.step()
    finally:
        del optimizer._kerasish_is_joined
        for parameter, gradient in before.items():
            parameter.grad = gradient


def _outside_state(optimizer: Any) -> Config:
    found = vars(optimizer) | optimizer.param_groups[0]
    found |= {key: x for key, x in optimizer.state.items() if isinstance(key, str)}
    return {k: repr(x) for k, x in found.items() if k not in ("params", "state", "param_groups")}


def entries_for(make: Callable[..., Any], group: Config, like: Tensor) -> dict[str, Entry]:
    """What a step leaves for such a parameter. torch does not say, so a spare one steps."""
    torch = sys.modules["torch"]
    parameter = torch.ones_like(kernels.stop_gradient(like), requires_grad=True)
    options = {key: x for key, x in group.items() if key != "param_names"}
    with torch.random.fork_rng([like.device] if like.is_cuda else []):
        trial = make([options | {"params": [parameter]}])
        before = _outside_state(trial)
        step(trial, {parameter: torch.ones_like(parameter)})
    unkept = [key for key, x in _outside_state(trial).items() if before.get(key) != x]
    entries = {}
    for key, x in trial.state[parameter].items():
        if kernels.is_tensor(x):
            is_apart = not x.ndim and x.device != like.device
            entries[key] = Entry(tuple(x.shape), kernels.dtype(x), x if is_apart else None)
        elif isinstance(x, Real):
            entries[key] = Entry((), "int64" if isinstance(x, int) else "float64", x)
        elif x is not None:
            unkept.append(key)
    if unkept:
        raise ValueError(
            f"its step changes {', '.join(map(repr, unkept))}, which no file would keep. Expected "
            "only tensors and numbers in each parameter's state"
        )
    return entries


class Number(HostScalar):
    """Read and written through two functions."""

    def __init__(self, read: Callable[[], Any], write: Callable, dtype: str, name: str) -> None:
        self.read, self.write = read, write
        self.name = self.path = name
        self.shape, self.dtype = TensorShape(), dtype
        self._trainable, self._regularizer, self._constraint = False, None, None
        self.made_at, self.made_by = structure.changed(), None

    @property
    def number(self) -> Any:
        return self.read()

    @number.setter
    def number(self, number: Any) -> None:
        self.write(number)


class Slot(Variable):
    """A tensor in a parameter's state. Until torch has made it, it reads as zeros."""

    def __init__(self, optimizer: Any, weight: Variable, key: str, entry: Entry) -> None:
        self.optimizer, self.weight, self.key, self.on_host = optimizer, weight, key, entry.on_host
        self.name = self.path = f"{weight.path}/{key}"
        self.shape, self.dtype = TensorShape(entry.shape), entry.dtype
        self._trainable, self._regularizer, self._constraint = False, None, None
        self.made_at, self.made_by = structure.changed(), None

    def _found(self) -> Any:
        return self.optimizer.state.get(self.weight.storage, {}).get(self.key)

    @property
    def storage(self) -> Tensor:
        found = self._found()
        return kernels.full(tuple(self.shape), 0, self.dtype) if found is None else found

    def writable(self) -> Tensor:
        self.optimizer.state[self.weight.storage][self.key] = storage = self.storage
        return storage

    def read_number(self) -> Any:
        found: Any = self._found() or 0
        return found.item() if kernels.is_tensor(found) else found

    def write_number(self, number: Any) -> None:
        like = self.on_host
        value = like.new_tensor(number) if kernels.is_tensor(like) else type(like)(number)
        self.optimizer.state[self.weight.storage][self.key] = value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
