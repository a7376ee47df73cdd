"""The `Numerics` capability, without SciPy."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.backend.numerics import Fourier, Special


def _lgamma(x: float) -> float:
    return math.inf if math.isinf(x) or (x <= 0 and x == int(x)) else math.lgamma(x)


def _erfinv(y: float) -> float:
    from statistics import NormalDist  # It is slow to import.

    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    if abs(y) < 1e-4:  # Where `1 - y` would lose digits.
        return math.sqrt(math.pi) / 2 * (y + math.pi / 12 * y**3)
    return math.copysign(NormalDist().inv_cdf((1 - abs(y)) / 2), y) / math.sqrt(2)


def _gammainc(a: float, x: float) -> float:
    if not (a >= 0 and x >= 0) or (a == x and a in (0, math.inf)):
        return math.nan
    if x == 0 or a == math.inf:
        return 0.0
    if a == 0 or x > a + 40 * (math.sqrt(a) + 1):  # The rest is below float64's precision.
        return 1.0
    term = total = 1.0  # The power series. Its terms are positive, so nothing cancels.
    for n in itertools.count(1):
        term *= x / (a + n)
        total += term
        if term < total * 1e-17 or total > 1e300:
            break
    logarithm = a * math.log(x) - x - math.lgamma(a + 1) + math.log(total)
    return 1.0 if total > 1e300 else min(math.exp(logarithm), 1.0)


_OF_NUMBERS: dict[str, Callable[..., float]] = {
    "erfc": math.erfc,
    "erfinv": _erfinv,
    "gammainc": _gammainc,
    "lgamma": _lgamma,
}


def special(name: Special, *operands: np.ndarray) -> np.ndarray:
    first = operands[0]
    with np.errstate(all="ignore"):
        if name in _OF_NUMBERS:
            each = np.frompyfunc(_OF_NUMBERS[name], len(operands), 1)
            return np.asarray(each(*operands), first.dtype)
        if name == "complex":
            pairs = np.stack(np.broadcast_arrays(*operands), -1)
            return pairs.view(np.promote_types(first.dtype, "complex64"))[..., 0]
        return np.asarray(getattr(np, name)(*operands))


def reinterpret(x: np.ndarray, dtype: str) -> np.ndarray:
    return np.array(x, order="C").view(dtype)


def fourier(name: Fourier, x: np.ndarray, length: int | None) -> np.ndarray:
    dtype = x.real.dtype if name == "irfft" else np.promote_types(x.dtype, "complex64")
    return np.asarray(getattr(np.fft, name)(x, length), dtype)


def eig(x: np.ndarray) -> Any:
    dtype = np.promote_types(x.dtype, "complex64")
    return tuple(part.astype(dtype) for part in np.linalg.eig(x))


def lu_factor(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    factors, pivots = x.copy(), np.zeros((*x.shape[:-2], min(x.shape[-2:])), "int32")
    for *batch, i in np.ndindex(pivots.shape):
        m = factors[tuple(batch)]
        pivots[*batch, i] = row = i + np.abs(m[i:, i]).argmax()
        m[[i, row]] = m[[row, i]]
        m[i + 1 :, i] /= m[i, i] or 1
        m[i + 1 :, i + 1 :] -= np.outer(m[i + 1 :, i], m[i, i + 1 :])
    return factors, pivots


def pinv(x: np.ndarray, cutoff: float) -> np.ndarray:
    return np.linalg.pinv(x, cutoff)


def slogdet(x: np.ndarray) -> Any:
    return tuple(map(np.asarray, np.linalg.slogdet(x)))


def solve_triangular(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
