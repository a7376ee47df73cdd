"""Making torch tensors, reading them back, and changing weights."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device, held_as
from kerasish.base import dtypes
from kerasish.base.context import context
from kerasish.base.dtypes import NAMES

TORCH_DTYPES: dict[str, torch.dtype] = {n: getattr(torch, n) for n in NAMES if n != "string"}
_CPU = torch.device("cpu")
_NAMES = {torch_dtype: name for name, torch_dtype in TORCH_DTYPES.items()}
# torch stores these but has almost no kernels for them.
_WIDER = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}
TORCH_DTYPES |= {name: TORCH_DTYPES[wider] for name, wider in _WIDER.items()}


# A step asks this dozens of times, and so it runs no Python.
is_tensor: Callable[[object], bool] = Tensor.__instancecheck__


@cache
def _copying_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream(device)


def _sent(x: Tensor, device: torch.device) -> Tensor:
    """The host does not wait for this copy, and it runs beside the steps that are still queued."""
    x, module = x.to(held_as(x.dtype, device)), torch.get_device_module(device)
    if type(x) is not Tensor or not hasattr(module, "Stream"):  # In a trace, or on Apple's.
        return x.to(device)
    computing, copying = module.current_stream(device), _copying_stream(device)
    with module.stream(copying):
        sent = x.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    sent.record_stream(computing)
    return sent


def from_numpy(array: np.ndarray) -> Tensor:
    if array.dtype.kind == "u" and array.itemsize > 1:
        if array.itemsize == 8 and array.size and array.max() >= 2**63:
            raise ValueError(f"Got the uint64 value {array.max()}, which does not fit in int64.")
        array = array.astype(_WIDER[array.dtype.name])
    x, device = torch.from_numpy(array), current_device()
    return x if device == _CPU else _sent(x, device)


def from_numpy_rows(array: np.ndarray, rows: np.ndarray) -> Tensor:
    # torch warns of the one, and refuses the other even on an axis of size 1.
    if not array.flags.writeable or any(step < 0 or step % 4 for step in array.strides):
        return from_numpy(array.take(rows, 0))
    # Unlike NumPy, torch copies with every core, and each waits for memory by itself.
    # The memory is NumPy's, since glibc seldom reuses an aligned block such as torch asks for.
    picked = np.empty((len(rows), *array.shape[1:]), array.dtype)
    source, out = torch.from_numpy(array), torch.from_numpy(picked)
    torch.index_select(source, 0, torch.from_numpy(rows), out=out)
    return from_numpy(picked)


def to_numpy(x: Tensor) -> np.ndarray:
    if x.dtype is torch.bfloat16:
        x = x.float()
    return Tensor.numpy(x, force=True)


def dtype(x: Tensor) -> str:
    return _NAMES[x.dtype]


def cast(x: Tensor, dtype: str) -> Tensor:
    wanted = TORCH_DTYPES[dtype]
    if (given := x.dtype) is wanted:
        return x
    if given.is_complex and not wanted.is_complex:
        raise dtypes.imaginary_part_lost(dtype)
    return x.to(wanted if x.is_cpu else held_as(wanted, x.device))


def copy(x: Tensor) -> Tensor:
    return x.clone()


def full(shape: tuple[int, ...], value: float, dtype: str) -> Tensor:
    wanted, device = TORCH_DTYPES[dtype], current_device()
    wanted = wanted if device == _CPU else held_as(wanted, device)
    return torch.full(shape, value, dtype=wanted, device=device)


def _untouched_zeros(x: Tensor) -> Tensor:
    """NumPy asks for huge pages, and writes none. They are aligned here as torch's would be."""
    memory = np.zeros(x.nbytes + 64, "uint8")
    start = -memory.ctypes.data % 64
    return torch.frombuffer(memory, dtype=x.dtype, count=x.numel(), offset=start).view(x.shape)


def new_weight(x: Tensor) -> Tensor:
    x, device = x.detach(), current_device()
    is_uniform = x.nbytes >= 4 << 20 and not any(x.stride())
    if is_uniform and device.type == "cpu" and not x[(0,) * x.ndim]:
        weight = _untouched_zeros(x).detach()
    else:
        weight = torch.empty(x.shape, dtype=x.dtype, device=device).copy_(x)
    return torch.nn.Parameter(weight, requires_grad=False)


def is_of_weight(x: Tensor) -> bool:
    if private.view_base is None:
        return True  # It may be.
    if type(x) is Tensor:
        base = private.view_base(x)
    else:
        with private.no_subclasses():
            base = private.view_base(x)
    owner = x if base is None else base
    return type(owner) is not Tensor and isinstance(owner, torch.nn.Parameter)


def assign(weight: Tensor, value: Tensor) -> None:
    value = value.detach()
    if (gate := context.write_gate) is not None:
        value = torch.where(gate, value, weight.detach())
    elif private.may_share_memory(value, weight):
        value = value.clone()  # As in `w.assign(transpose(w))`.
    weight.detach().copy_(value)


def set_tag(x: Tensor, name: str, value: Any) -> None:
    x.__dict__[name] = value


def get_tag(x: Tensor, name: str) -> Any:
    return x.__dict__.get(name)


def fingerprint(x: Tensor) -> Any:
    # Inference tensors count no versions, so nothing can vouch for them.
    return object() if x.is_inference() else private.version(x)
