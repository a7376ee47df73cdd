import hashlib

import numpy as np
import pytest

from kerasish import initializers
from kerasish.applications import published
from tests.support import using_backend
from tests.utils.loopback import serving


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for the host of the published files, in every test, so that none reaches it."""

    def publish(path, content):
        server.files[path], name = content, path.rpartition("/")[2]
        if name in published.CHECKSUMS:
            monkeypatch.setitem(published.CHECKSUMS, name, hashlib.md5(content).hexdigest())

    with serving(monkeypatch, tmp_path / "home") as server:
        monkeypatch.setattr(published, "ADDRESS", server.address)
        server.publish = publish
        yield server


@pytest.fixture
def hollow(monkeypatch):
    """Kernels start as zeros, which take no time, even for VGG16's 500 MB."""
    with using_backend("numpy"):
        monkeypatch.setattr(
            initializers.VarianceScaling,
            "__call__",
            lambda self, shape, dtype: np.zeros(shape, dtype),
        )
        yield
