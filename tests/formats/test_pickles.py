"""Pickles of format version 1 open whole."""

import pickle
import zipfile

import pytest
import torch

from tests.formats.version_1 import objects
from tests.support import ROOT, assert_close


def stored(name):
    with zipfile.ZipFile(ROOT / "tests/formats/version_1/pickles.zip") as archive:
        return pickle.loads(archive.read(name))


@pytest.mark.parametrize(
    "name", ["graph", "own", "mixed", "loading", "restoring", "given", "compiling"]
)
def test_a_model_predicts_and_trains_on_as_it_would_have(name):
    for model in stored(name), pickle.loads(pickle.dumps(stored(name))):
        assert_close(
            objects.outputs(model), stored("expected")[name], 2e-3 * (name == "mixed") + 1e-5
        )


def test_other_objects():
    module = stored("module")
    assert_close(module(torch.tensor(objects.X)), module.kerasish_model(objects.X))
    assert len(stored("history").history["loss"]) == 1
    assert stored("tensor").numpy().tolist() == [1, 1]
