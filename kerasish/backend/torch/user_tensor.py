"""The tensors that users are handed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.nn import Parameter

from kerasish.backend.operators import ARITHMETIC, COMPARISONS
from kerasish.backend.torch import private, tensorflow_manners
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.shaping import index
from kerasish.backend.torch.storage import from_numpy, to_numpy
from kerasish.base import nest, takeover
from kerasish.base.context import context
from kerasish.base.dtypes import floatx
from kerasish.base.shapes import Shaped, TensorShape

_FIELDS = private.field_getters()
_STANDS_FOR = "_stands_for"
_AS_THEY_ARE = {torch.Tensor, Parameter, int, float, bool, slice, type(None)}


def _operand(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if type(value) is Tensor:
        return value.__dict__.get(_STANDS_FOR, value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        dtype = floatx() if value.dtype == np.float64 else value.dtype.newbyteorder("=")
        return from_numpy(np.array(value, dtype, order="C"))
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    if hasattr(type(value), "to_numpy"):  # A frame or a column.
        return _operand(value.to_numpy())
    return value.__kerasish_tensor__() if hasattr(type(value), "assign") else value  # A variable.


def _is_in_place(function: Callable[..., Any]) -> bool:
    name = getattr(function, "__name__", "")
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _spare_history(x: Any) -> None:
    """An activation keeps its result for the backward pass. Now it keeps a copy."""
    if isinstance(x, torch.Tensor) and torch.is_grad_enabled():
        base = private.view_base and private.view_base(x)
        for saved in private.saved_by((x if base is None else base).grad_fn, only_result=True):
            with suppress(RuntimeError):  # It has hooks already, or the history is spent.
                saved.register_hooks(torch.clone, lambda copy: copy)


def _run(function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
    with private.no_subclasses():
        result = function(*args, **kwargs)
        if (running := context.call) is not None and running.follow_originals:
            result = running.follow_originals(function, args, kwargs, result)
    for x in result if isinstance(result, list | tuple) else (result,):
        if isinstance(x, torch.Tensor):
            for given in args:
                if x is given:
                    break
            else:
                _make_user_tensor(x)
    return result


def _beside(x: torch.Tensor, other: Any) -> Any:
    """An operator's other side. A list of numbers is data, and floats keep the width of `x`."""
    if type(other) is Tensor or not isinstance(other, list | tuple | np.ndarray):
        return _operand(other)
    if not isinstance(other, np.ndarray):
        if not all(isinstance(n, int | float | np.number) for n in nest.flatten(other)):
            items = _operand(other)
            is_stack = takeover.is_tensorflow and all(isinstance(n, torch.Tensor) for n in items)
            return torch.stack(items) if is_stack else items
        other = np.array(other)
        if other.dtype.kind == "i" and not x.is_floating_point():
            other = other.astype("int32") if (other == other.astype("int32")).all() else other
        elif x.is_floating_point():
            return from_numpy(other).to(x.dtype)
    if other.dtype == np.float64 and x.dtype is torch.float64:
        return from_numpy(np.array(other, order="C"))
    return _operand(other)


def _operator(name: str) -> Callable[..., Any]:
    method = getattr(torch.Tensor, name)

    def apply(self: torch.Tensor, other: Any) -> Any:
        other = other if type(other) in _AS_THEY_ARE else _beside(self, other)
        return _run(method, (self, other), {})

    return apply


def _product(name: str) -> Callable[..., Any]:
    """`@`, which alone among torch's operators does not promote an array of ints."""
    multiply = _operator(name)

    def apply(self: torch.Tensor, other: Any) -> Any:
        if isinstance(other, np.ndarray) and self.is_floating_point():
            other = _beside(self, other).to(self.dtype)
        return multiply(self, other)

    return apply


def _augmented(name: str) -> Callable[..., Any]:
    new = _operator(f"__{name}__")
    if not hasattr(torch.Tensor, f"__i{name}__"):
        return new
    in_place = _operator(f"__i{name}__")

    def apply(self: torch.Tensor, other: Any) -> Any:
        # An `autograd.Function` is written for torch.
        is_torchs = private.has("is_forward_mode_on") and private.is_in_function()
        return (in_place if is_torchs else new)(self, other)

    return apply


def _field(name: str, kind: Callable[[Any], Any] | None = None) -> property:
    """Without the detour through `__torch_function__`, which takes ten times as long."""
    get = getattr(torch.Tensor, name).__get__

    def read(self: torch.Tensor) -> Any:
        with private.no_subclasses():
            if torch.compiler.is_dynamo_compiling():  # It would take `get` for this property.
                return getattr(self.detach(), name)
            return get(self) if kind is None else kind(get(self))

    return property(read)


class Size(TensorShape):
    """To `isinstance` and in a pickle it is a `torch.Size`, a class that can have no subclass."""

    __slots__ = ()
    __class__ = property(lambda self: torch.Size)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return torch.Size, (tuple(self),)

    def __copy__(self, memo: dict | None = None) -> "Size":
        return self

    __deepcopy__ = __copy__


def _shown(shape: torch.Size) -> Size:
    return Size(shape if context.dry_run is None else context.dry_run.shown(shape))


class Tensor(torch.Tensor):
    """A torch tensor that converts to NumPy whatever its history or device, as Keras users expect.

    What is computed from one is one too. `a += b` makes a new tensor, as it does in TensorFlow.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return super().__torch_function__(func, types, args, kwargs)
        keywords = {name: _operand(value) for name, value in kwargs.items()} if kwargs else {}
        with private.no_subclasses():
            if func is torch.Tensor.size and context.dry_run is not None:
                shape, axis = _shown(func(args[0])), (*args[1:], keywords.get("dim"))[0]
                return shape if axis is None else shape[axis]
            if func in _FIELDS:
                return func(*map(_operand, args))
            if args and (_is_in_place(func) or keywords.get("inplace")):
                _spare_history(args[0])
        return _run(func, tuple(map(_operand, args)), keywords)

    shape, dtype, ndim = _field("shape", _shown), _field("dtype"), _field("ndim")
    get_shape, set_shape = Shaped.get_shape, Shaped.set_shape

    def numpy(self, *, force: bool = True) -> np.ndarray:
        array = to_numpy(alias(self)).copy()
        return array if array.ndim else array[()]

    def ref(self) -> "Tensor":
        """Itself: unlike TensorFlow's, it can be the key of a dict."""
        return self

    deref = ref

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
        with private.no_subclasses():
            return repr(self.detach())

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _detached(self).__reduce_ex__(protocol)  # `torch.load` takes no other class.

    def __deepcopy__(self, memo: dict) -> "Tensor":
        return as_user_tensor(_detached(self).clone())

    def __getitem__(self, key: Any) -> Any:
        if type(key) is list and any(x is None or x is ... or type(x) is slice for x in key):
            key = tuple(key)  # As torch and TensorFlow read it.
        return index(self, key if isinstance(key, tuple) else (key,))

    __hash__ = torch.Tensor.__hash__


for _name in ARITHMETIC:
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(Tensor, f"__r{_name}__", _operator(f"__r{_name}__"))
    setattr(Tensor, f"__i{_name}__", _augmented(_name))
for _name in "__matmul__", "__rmatmul__":
    setattr(Tensor, _name, _product(_name))
for _name in COMPARISONS:
    setattr(Tensor, f"__{_name}__", _operator(f"__{_name}__"))
takeover.when_tensorflow(lambda: tensorflow_manners.adopt(Tensor))


def as_user_tensor(x: Any) -> Any:
    x = x.clone() if type(x) is Parameter else x  # As from `ops.convert_to_tensor(variable)`.
    _make_user_tensor(x)
    return x


def user_value(weight: torch.Tensor) -> torch.Tensor:
    shown = as_user_tensor(alias(weight))
    shown.__dict__[_STANDS_FOR] = weight
    return shown


def _make_user_tensor(x: Any) -> None:
    if type(x) is torch.Tensor:
        if x.layout is torch.strided and not x.is_nested:
            x.__class__ = Tensor  # An alias would be another node, on which no result depends.
    elif traced := getattr(getattr(x, private.FAKE_MODE, None), "user_class", None):
        x.__class__ = traced


def borrow_as_plain(x: object) -> bool:
    if type(x) is not Tensor or _STANDS_FOR in x.__dict__:
        return False
    with private.no_subclasses():
        if x.grad_fn is None:
            return False
    x.__class__ = torch.Tensor  # type: ignore[assignment]
    return True


def make_plain(x: torch.Tensor) -> None:
    x.__class__ = private.FakeTensor if private.FAKE_MODE in x.__dict__ else torch.Tensor


def _detached(x: torch.Tensor) -> torch.Tensor:
    with private.no_subclasses():
        return x.detach()


def is_user_tensor(x: object) -> bool:
    return type(x) is not torch.Tensor and Tensor in type(x).__mro__


def alias(x: torch.Tensor) -> torch.Tensor:
    with private.no_subclasses():
        if x.layout is not torch.strided or x.is_nested:
            return x  # It has no views, and is never a user tensor.
        plain = x.view_as(x)
        if type(x) is torch.Tensor and plain.is_cpu and plain.device != current_device():
            plain = plain.to(current_device())
    if tags := x.__dict__:
        if "has_history" in tags:  # A sharded tensor's placeholder, which has no values of its own.
            return x.__kerasish_tensor__()  # type: ignore[attr-defined]
        is_traced = private.FAKE_MODE in tags  # Then it has more there than its tags.
        plain.__dict__.update({k: tags[k] for k in tags if not is_traced or k[:6] == "_keras"})
        plain.__dict__.pop(_STANDS_FOR, None)
    return plain
