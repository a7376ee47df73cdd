"""Holds backends to `backend/numerics.py`, with NumPy, SciPy and finite differences as judges."""

from functools import partial
from typing import get_args

import numpy as np
import pytest
from scipy import linalg, special

from kerasish.backend.numerics import Fourier, Special
from tests.backend.suite import covers
from tests.backend.test_conformance import check

_rng = np.random.default_rng(0)
P, Q = _rng.uniform(0.1, 0.9, (2, 2, 3))
INTEGERS, SQUARE = _rng.integers(1, 9, (2, 2, 3)), _rng.standard_normal((2, 3, 3)) + 2 * np.eye(3)
OPERANDS = {
    "arccosh": [P + 1],
    "erfinv": [np.array([-0.999999, 1e-9, 0.3, 1, 2])],
    "lgamma": [np.array([-2.5, -1, 0, 0.3, 40])],
    "gammainc": [np.array([0.1, 3, 500, 2]), np.array([[0], [2.5], [480], [1e4]])],
    "bitwise_not": [INTEGERS],
    **dict.fromkeys(
        ["complex", "copysign", "fmod", "hypot", "logaddexp", "logaddexp2", "nextafter"], (P, Q)
    ),
    **dict.fromkeys(
        ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "gcd"], INTEGERS
    ),
    **dict.fromkeys(("conj", "imag", "real"), (P + 1j * Q,)),
}
NOT_IN_NUMPY = {"lgamma": special.gammaln, "complex": lambda a, b: a + 1j * b}


@covers("special")
@pytest.mark.parametrize("name", get_args(Special))
def test_special_functions(k, name):
    operands = list(OPERANDS.get(name, [P]))
    judge = NOT_IN_NUMPY.get(name) or getattr(np, name, None) or getattr(special, name)
    smooth = name not in ["erfinv", "lgamma", "gammainc", "nextafter", "conj", "imag", "real"]
    check(k, partial(k.special, name), operands, judge(*operands), smooth)


@covers("reinterpret")
def test_reinterpreting(k):
    check(k, k.reinterpret, [P.T, "int32"], P.T.copy().view("int32"), smooth=False)


@covers("fourier")
@pytest.mark.parametrize("name", get_args(Fourier))
@pytest.mark.parametrize("length", [None, 5])
def test_fourier_transforms(k, name, length):
    x = P if name == "rfft" else P + 1j * Q
    check(k, k.fourier, [name, x, length], getattr(np.fft, name)(x, length), smooth=False)


@covers("eig lu_factor pinv slogdet solve_triangular")
def test_factorisations(k):
    values, vectors = map(k.to_numpy, k.eig(k.tensor(SQUARE)))
    np.testing.assert_allclose(SQUARE @ vectors, vectors * values[:, None], atol=1e-9)
    factors, pivots = linalg.lu_factor(SQUARE[0, ::-1])
    check(k, k.lu_factor, [SQUARE[0, ::-1]], (factors, pivots.astype("int32")), smooth=False)
    check(k, k.pinv, [P, 1e-9], np.linalg.pinv(P))
    check(k, k.slogdet, [SQUARE], tuple(np.linalg.slogdet(SQUARE)))
    for lower in True, False:
        expected = linalg.solve_triangular(SQUARE[0], P.T, lower=lower)
        check(k, k.solve_triangular, [SQUARE[0], P.T, lower], expected)
