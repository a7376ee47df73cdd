"""Elementwise functions, reductions and products. As in torch, a NaN raises no warning."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasish.backend.interface import Binary, Combination, Reduction, Scan, Sizes, Unary


def _erf(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


_NOT_IN_NUMPY: dict[str, Callable[[np.ndarray], Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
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


def scan(name: Scan, x: np.ndarray, axis: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        wide = getattr(np, name)(x, axis, "float64" if x.dtype.kind == "f" else x.dtype)
        return wide.astype(x.dtype, copy=False)


def scatter(name: Combination, table: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    table = table.copy()
    with np.errstate(all="ignore"):
        getattr(np, name).at(table, ids, rows)
    return table


def searchsorted(ordered: np.ndarray, values: np.ndarray, right: bool) -> np.ndarray:
    return np.asarray(ordered.searchsorted(values, "right" if right else "left"), "int64")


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
