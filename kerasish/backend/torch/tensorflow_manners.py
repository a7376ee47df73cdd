"""What a program that was written to TensorFlow expects of tensors, their dtypes and devices."""

import ctypes
import gc
import importlib
from collections.abc import Callable
from typing import Any

import torch

from kerasish.base import takeover

_OF_DTYPES = """name base_dtype as_numpy_dtype is_floating is_integer is_unsigned is_bool
    is_numeric is_compatible_with size min max"""
_WIDE_INTEGERS = torch.int32, torch.int64


def _forward(cls: type, names: str, stand_in: Callable[[Any], Any]) -> None:
    """Adds attributes to a class of torch's. Its kernels take no other, and it has no subclass."""
    (members,) = gc.get_referents(vars(cls))  # `setattr` refuses a class that is written in C.
    for name in names.split():
        members.setdefault(name, property(lambda x, name=name: getattr(stand_in(x), name)))  # type: ignore[misc]
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _device_text(device: torch.device) -> str:
    kind = "CPU" if device.type == "cpu" else "GPU"
    return f"/job:localhost/replica:0/task:0/device:{kind}:{device.index or 0}"


def _in_float64(divide: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, other: Any) -> Any:
        is_wide = x.dtype in _WIDE_INTEGERS and not x.is_mps
        if is_wide and (type(other) is int or getattr(other, "dtype", None) in _WIDE_INTEGERS):
            x = x.double()
        return divide(x, other)

    return apply


def adopt(tensor: Any) -> None:
    """`tensor` is the class of users' tensors."""
    as_dtype = importlib.import_module("kerasish.tensorflow.dtypes").as_dtype
    _forward(torch.dtype, _OF_DTYPES, as_dtype)
    _forward(torch.device, "endswith startswith find split lower upper", _device_text)
    for name in "__truediv__", "__rtruediv__", "__itruediv__":
        setattr(tensor, name, _in_float64(getattr(tensor, name)))
    get_item = tensor.__getitem__

    def checked(x: Any, key: Any) -> Any:
        takeover.refuse_list_index(key)
        return get_item(x, key)

    tensor.__getitem__ = checked
