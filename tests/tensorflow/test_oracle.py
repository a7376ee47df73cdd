"""Every expression under cases/ gives what TensorFlow gave."""

import functools

import pytest

import kerasish.tensorflow as tf
from tests.tensorflow import oracle

NAMES = sorted(path.stem for path in oracle.CASES.glob("*.txt"))
recorded = functools.cache(oracle.recorded)


@pytest.mark.parametrize(
    ("name", "expression"),
    [
        pytest.param(name, expression, id=f"{name}:{expression[:60]}")
        for name in NAMES
        for expression in oracle.expressions(name)
    ],
)
def test_as_tensorflow(name, expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    oracle.check(expression, oracle.scope(name, tf), recorded(name)[expression])
