"""The tensors that users are handed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import Parameter

from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.shaping import index
from kerasish.backend.torch.storage import from_numpy, to_numpy
from kerasish.base import nest
from kerasish.base.dtypes import floatx

_FIELDS = torch.overrides.get_default_nowrap_functions()


def _operand(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        dtype = floatx() if value.dtype == np.float64 else value.dtype.newbyteorder("=")
        return from_numpy(np.array(value, dtype, order="C"))
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    return value.value if hasattr(type(value), "assign") else value  # A variable.


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(torch.Tensor, name)
    return lambda self, other: method(self, _operand(other))


class Tensor(torch.Tensor):
    """A torch tensor that converts to NumPy whatever its history or device, as Keras users expect.

    What is computed from one is one too. `a += b` makes a new tensor, as it does in TensorFlow.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            keywords = {name: _operand(value) for name, value in (kwargs or {}).items()}
            result = func(*map(_operand, args), **keywords)
        if func not in _FIELDS:
            for x in result if isinstance(result, list | tuple) else (result,):
                if isinstance(x, torch.Tensor) and not any(x is given for given in args):
                    _make_user_tensor(x)
        return result

    def numpy(self, *, force: bool = True) -> np.ndarray:
        array = to_numpy(alias(self)).copy()
        return array if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_numpy(alias(self)), dtype)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else array  # NumPy's functions record no history.

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
        # Left alone, `np.mean(x)` would call torch's method with NumPy's arguments.
        args, kwargs = nest.map_leaves(
            lambda x: np.asarray(x) if is_user_tensor(x) else x, (args, kwargs)
        )
        return function(*args, **kwargs)

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else format(str(self), spec)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        with torch._C.DisableTorchFunctionSubclass():
            return repr(self.detach())

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return as_user_tensor, (alias(self).detach(),)

    def __deepcopy__(self, memo: dict) -> "Tensor":
        return as_user_tensor(alias(self).detach().clone())

    def __getitem__(self, key: Any) -> Any:
        return index(self, key if isinstance(key, tuple) else (key,))

    __hash__ = torch.Tensor.__hash__


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(Tensor, f"__i{_name}__", _operator(f"__{_name}__"))
    setattr(Tensor, f"__r{_name}__", _operator(f"__r{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))


def as_user_tensor(x: Any) -> Any:
    if type(x) is Parameter or (type(x) is torch.Tensor and type(x._base) is Parameter):
        tags, x = x.__dict__, x.clone()  # A weight keeps changing, and a result must not.
        x.__dict__.update(tags)
    _make_user_tensor(x)
    return x


def _make_user_tensor(x: Any) -> None:
    if type(x) is torch.Tensor:
        x.__class__ = Tensor  # An alias would be another node, which no later result depends on.
    elif traced := getattr(getattr(x, "fake_mode", None), "user_class", None):
        x.__class__ = traced


def is_user_tensor(x: object) -> bool:
    return Tensor in type(x).__mro__


def alias(x: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        plain = x.view_as(x)
        if plain.device != current_device() and plain.is_cpu and type(x) is torch.Tensor:
            plain = plain.to(current_device())
    attributes = x.__dict__
    if "fake_mode" in attributes:  # A traced tensor has more there than its tags.
        attributes = {k: v for k, v in attributes.items() if k.startswith("_keras")}
    plain.__dict__.update(attributes)
    return plain
