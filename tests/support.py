"""Helpers that several test files share."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from kerasish import ops
from kerasish.backend import selection
from kerasish.base import nest

ROOT = Path(__file__).parent.parent


@contextmanager
def using_backend(name):
    before = selection.backend()
    selection.activate(name)
    try:
        yield
    finally:
        selection.activate(before)


def shared_file(*parts):
    """A public test file from `../shared`. Skips the test where that is absent."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"needs ../shared/{'/'.join(parts)}")
    return path


def to_array(x):
    """Our tensors, Keras's and arrays alike."""
    x = getattr(x, "value", x)
    return np.array(x.detach().cpu().numpy()) if hasattr(x, "detach") else ops.convert_to_numpy(x)


def assert_close(actual, expected, tolerance=1e-5):
    """For nests of tensors. Shapes must be equal, not merely broadcast."""
    is_one_list = not isinstance(actual, nest.NESTS)
    pairs = zip(
        nest.flatten(actual), [expected] if is_one_list else nest.flatten(expected), strict=True
    )
    for a, b in pairs:
        a, b = to_array(a), to_array(b)
        assert a.shape == b.shape
        if a.dtype.kind in "OSUT":
            assert a.tolist() == b.tolist()
        else:
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def assert_identical(actual, expected):
    assert_close(actual, expected, tolerance=0)


def floats(rng, *shape):
    return rng.standard_normal(shape).astype("float32")


def randomize_weights(layer, rng):
    """Away from their first values, and positive where they may be a variance."""
    for variable in layer.weights:
        if variable.dtype.startswith("float"):
            values = rng.normal(0, 0.5, variable.shape)
            variable.assign(values if variable.trainable else np.abs(values) + 0.5)


def run_python(code, *arguments, check=True, cwd=None, **environment):
    """Runs a script in a new process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )
    assert not check or done.returncode == 0, done.stderr
    return done
