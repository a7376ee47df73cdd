"""Elementwise functions, reductions and products. As in torch, a NaN raises no warning."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasish.backend.interface import Binary, Reduction, Sizes, Unary

_NOT_IN_NUMPY: dict[str, Callable[[np.ndarray], Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
}


def unary(name: Unary, x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray((_NOT_IN_NUMPY.get(name) or getattr(np, name))(x))


def binary(name: Binary, a: np.ndarray, b: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(getattr(np, name)(a, b))


def reduce(name: Reduction, x: np.ndarray, axes: Sizes, keepdims: bool) -> np.ndarray:
    if name in ("sum", "mean") and x.dtype.kind == "f":
        # NumPy sums along an outer axis one row at a time, which float32 cannot bear for long.
        return np.asarray(getattr(np, name)(x, axes, "float64", keepdims=keepdims), x.dtype)
    return np.asarray(getattr(np, name)(x, axes, keepdims=keepdims))


def argmax(x: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(x.argmax(axis), "int64")


def argsort(x: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(x.argsort(axis, kind="stable"), "int64")


def where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)


def clip(x: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    return np.asarray(np.clip(x, low, high))


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(a @ b)


def einsum(equation: str, *operands: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum(equation, *operands, optimize=True))


def extremes(x: np.ndarray) -> tuple[float, float]:
    return x.min().item(), x.max().item()


def all_finite(tensors: Sequence[np.ndarray]) -> bool:
    return all(np.isfinite(x).all() for x in tensors)
