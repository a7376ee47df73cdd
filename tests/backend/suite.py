"""What the conformance tests share. They run on every installed backend."""

import numpy as np
import pytest

from kerasish.backend import selection
from kerasish.backend.capabilities import names_in
from kerasish.backend.selection import kernels

COVERED = set()


def covers(names):
    """The kernels that a test checks. It fails unless it calls them, and skips without them."""
    COVERED.update(names.split())
    return pytest.mark.parametrize("claimed", [names.split()], ids=[""])


class Recorder:
    """The active backend's kernels, noting which are used."""

    def __init__(self, name):
        self.name, self.used, self.provider = name, set(), selection.find(name)()

    def __getattr__(self, kernel):
        self.used.add(kernel)
        return getattr(kernels, kernel)

    def has(self, capability):
        return all(hasattr(self.provider, name) for name in names_in(capability))

    def tensor(self, array):
        return self.from_numpy(np.array(array, order="C"))

    def source(self, array):
        x = self.new_weight(self.tensor(array))
        self.set_differentiable(x, True)
        return x

    def assert_equal(self, x, expected, tolerance=1e-9):
        assert self.is_tensor(x)
        found, expected = self.to_numpy(x), np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, tolerance, tolerance)
