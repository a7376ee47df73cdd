"""Elementwise functions, reductions and products."""

import math
from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from kerasish.backend.interface import Binary, Reduction, Sizes, Unary

_RENAMED: dict[str, Callable[..., Tensor]] = {
    "softplus": torch.nn.functional.softplus,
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
_TAKE_NO_NUMBER = frozenset({"maximum", "minimum", "logical_and", "logical_or", "logical_xor"})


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
    least, greatest = torch.aminmax(x.detach())
    return least.item(), greatest.item()


def all_finite(tensors: Sequence[Tensor]) -> bool:
    # A sum is finite only if every term is. One that merely overflowed is looked at again.
    if len(tensors) == 1 and not tensors[0].ndim:
        return math.isfinite(tensors[0].item())
    if tensors and not tensors[0].is_cpu:
        total = torch.stack([x.sum(dtype=torch.float32) for x in tensors]).sum().item()
    else:
        total = sum([x.sum().item() for x in tensors])
    return math.isfinite(total) or all(x.isfinite().all() for x in tensors)
