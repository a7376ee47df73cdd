import os
import tempfile

import numpy as np
import pytest

# A failing test shows the library's frames. It is read at import.
os.environ.setdefault("KERASISH_FULL_TRACEBACKS", "1")

import kerasish
from kerasish.base.context import context
from tests.support import using_backend

# Importing Keras writes its settings file, which must not go to the real home folder.
_keras_home = tempfile.TemporaryDirectory()
os.environ.update(KERAS_BACKEND="torch", KERAS_HOME=_keras_home.name)


@pytest.fixture(autouse=True)
def _seeded():
    kerasish.utils.set_random_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def keras():
    """The real Keras 3, on its torch backend: the reference for numbers and files."""
    return pytest.importorskip("keras")


@pytest.fixture(params=["torch", "numpy"])
def backend(request):
    with using_backend(request.param):
        yield request.param


@pytest.fixture
def url(tmp_path_factory, monkeypatch):
    """An empty folder in memory://, and an empty flat://. Nothing may land in the local folder."""
    import fsspec

    from tests.stores import Flat

    fsspec.register_implementation("flat", Flat, clobber=True)
    monkeypatch.setattr(Flat, "objects", {})
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    yield f"memory://{here.name}"
    memory = fsspec.filesystem("memory")
    if memory.exists(here.name):
        memory.rm(here.name, recursive=True)
    assert not os.listdir(here)


@pytest.fixture(autouse=True)
def _leaves_no_call_open():
    """Or else later tests would fail in its place."""
    yield
    left = context.call, context.tapes, context.transaction, context.tracer
    context.call, context.tapes, context.transaction, context.tracer = None, (), None, None
    assert left == (None, (), None, None)
