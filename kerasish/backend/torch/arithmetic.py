"""Elementwise functions, reductions and products."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, get_args

import torch
from torch import Tensor

from kerasish.backend.interface import Binary, Combination, Reduction, Scan, Sizes, Unary
from kerasish.backend.torch import private
from kerasish.backend.torch.joining import finite_flag_on_device
from kerasish.base import fast_paths

_RENAMED: dict[str, Callable[..., Tensor]] = {
    "softplus": torch.nn.functional.softplus,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "mod": torch.remainder,
    "power": torch.pow,
    "equal": torch.eq,
    "max": torch.amax,
    "min": torch.amin,
}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    name: _RENAMED.get(name) or getattr(torch, name)
    for name in (*get_args(Unary), *get_args(Binary), *get_args(Reduction))
}
_TAKE_NO_NUMBER = frozenset(
    {"maximum", "minimum", "logical_and", "logical_or", "logical_xor", "arctan2"}
)
_SCATTERS = {"multiply": "prod", "maximum": "amax", "minimum": "amin"}
_clear_flags: list[tuple[Tensor, Tensor]] = []  # For `all_finite`, which any thread may call.
needs_gradient = attrgetter("requires_grad")


def unary(name: Unary, x: Tensor) -> Tensor:
    return _FUNCTIONS[name](x)


def binary(name: Binary, a: Tensor, b: Any) -> Tensor:
    if name in _TAKE_NO_NUMBER and not isinstance(b, Tensor):
        b = a.new_full((), b)
    return _FUNCTIONS[name](a, b)


def reduce(name: Reduction, x: Tensor, axes: Sizes, keepdims: bool) -> Tensor:
    if name != "prod":
        return _FUNCTIONS[name](x, axes, keepdims)
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keepdims)
    return x


def scan(name: Scan, x: Tensor, axis: int) -> Tensor:
    return getattr(torch, name)(x, axis, dtype=x.dtype)


def scatter(name: Combination, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    if name == "add":
        return table.index_add(0, ids, rows)
    return table.scatter_reduce(0, ids[:, None].expand_as(rows), rows, _SCATTERS[name])


def searchsorted(ordered: Tensor, values: Tensor, right: bool) -> Tensor:
    return torch.searchsorted(ordered.contiguous(), values.contiguous(), right=right)


def argmax(x: Tensor, axis: int) -> Tensor:
    return (x.byte() if x.dtype is torch.bool else x).argmax(axis)


def argsort(x: Tensor, axis: int) -> Tensor:
    return torch.argsort(x, dim=axis, stable=True)


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


def clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    return torch.clamp(x, low, high)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(a, b)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    return torch.einsum(equation, *operands)


def extremes(x: Tensor) -> tuple[float, float]:
    are_labels = x.dtype is torch.int64 and x.ndim == 1 and type(x) is Tensor
    if are_labels and 0 < x.numel() <= 256 and fast_paths.enabled:
        values = x.tolist()  # For a batch's labels, that is faster than a kernel.
        return min(values), max(values)
    least, greatest = torch.aminmax(x.detach())
    return least.item(), greatest.item()


def _real_scalar(device: torch.device, dtype: torch.dtype, value: float) -> Tensor:
    # By a copy from the host, which is complete when it returns, whichever stream reads it.
    return private.on_new_thread(lambda: torch.full((), value, dtype=dtype).to(device))


_constant = cache(_real_scalar)


def constant_on(device: torch.device, dtype: torch.dtype, value: float) -> Tensor:
    """A scalar that nobody changes. A kept one is real, even if a trace is the first to ask."""
    if fast_paths.enabled:
        return _constant(device, dtype, value)
    return torch.full((), value, dtype=dtype, device=device)


def non_finite_count(tensors: Sequence[Tensor]) -> Tensor:
    """0 if every value is finite."""
    if not tensors[0].is_cpu:
        return ~finite_flag_on_device(tensors)
    if not fast_paths.enabled:
        return torch.stack([~x.isfinite().all() for x in tensors]).sum()
    # Loss scaling's kernel checks them all in one call. It also multiplies them in place, by 1.
    one = constant_on(tensors[0].device, torch.float32, 1)
    found = constant_on(one.device, torch.float32, 0).clone()
    dense = [(x.detach().clone() if x.requires_grad else x).contiguous() for x in tensors]
    private.flag_non_finite(dense, found, one)
    return found


def _new_flag(device: torch.device) -> tuple[Tensor, Tensor]:
    """A 0 of its own, since the kernel writes to it, and the 1 that it multiplies by."""
    return _real_scalar(device, torch.float32, 0), constant_on(device, torch.float32, 1)


def all_finite(tensors: Sequence[Tensor]) -> bool:
    if len(tensors) == 1 and not tensors[0].ndim:
        return math.isfinite(tensors[0].item())
    is_on_cpu = tensors and tensors[0].is_cpu
    if is_on_cpu and fast_paths.enabled and not any(map(needs_gradient, tensors)):
        found, one = _clear_flags.pop() if _clear_flags else _new_flag(tensors[0].device)
        try:
            private.flag_non_finite(list(tensors), found, one)
        except RuntimeError:  # One is broadcast, so the kernel cannot write to it.
            return not non_finite_count(tensors).item()
        if found.item():
            return False
        _clear_flags.append((found, one))
        return True
    return not tensors or not non_finite_count(tensors).item()
