"""The same pipelines give the same elements, dtypes, lengths and specs in `tf.data`."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kerasish import utils
from kerasish.base import nest
from kerasish.data import Dataset
from kerasish.graph.spec import TensorSpec
from tests.data.dataset import recipes
from tests.support import ROOT


def write_files(folder, rng):
    for name in "abc":
        images, texts = folder / "images" / name, folder / "texts" / name
        for part in images, texts:
            (part / "deeper").mkdir(parents=True)
            (part / "notes.md").write_text("stray")
        for file, shape in {
            "1.PNG": (20, 11, 3),
            "10.png": (5, 31, 4),
            "2.png": (13, 13),
            "deeper/0.png": (6, 9, 2),
        }.items():
            Image.fromarray(rng.integers(256, size=shape, dtype="uint8")).save(images / file)
        Image.fromarray(rng.integers(2**16, size=(7, 8), dtype="uint16")).save(images / "16.png")
        for file in "1.txt", "2.TXT", "deeper/0.txt":
            (texts / file).write_text(f"{name} {file}\nnaïve\n", "utf-8")


def assert_same(ds, expected, label, tolerance=0):
    found = recipes.describe(ds)
    assert len(found["elements"]) == len(expected["elements"]), label
    for ours, theirs in zip(found["elements"], expected["elements"], strict=True):
        assert nest.paths(ours) == nest.paths(theirs), label
        for a, b in zip(nest.flatten(ours), nest.flatten(theirs), strict=True):
            assert type(a) is type(b), label
            if tolerance and np.ndim(a) > 2:
                assert a.dtype == b.dtype, label
                np.testing.assert_allclose(a, b, atol=tolerance, err_msg=label)
            else:
                np.testing.assert_array_equal(a, b, err_msg=label, strict=True)
    # TensorFlow counts the rows of batches that have one size.
    assert found["cardinality"] == expected["cardinality"] or "unbatch" in label, label
    assert found["class_names"] == expected["class_names"], label
    assert expected["file_paths"] in (None, found["file_paths"]), label


def specs_of(ds):
    return [(spec.shape, spec.dtype) for spec in nest.flatten(ds.element_spec)]


def test_pipelines_and_loaders(tmp_path, rng):
    """One test, since starting TensorFlow is most of its time."""
    python = Path(os.environ.get("KERASISH_TF_VENV", ROOT / ".venv-tf"), "bin", "python")
    if not python.exists():
        pytest.skip("needs TensorFlow: run `make tensorflow`, or set KERASISH_TF_VENV")
    write_files(tmp_path, rng)
    settings = os.environ | {"KERAS_BACKEND": "tensorflow"}
    command = [python, recipes.__file__, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=settings)
    assert done.returncode == 0, done.stderr[-3000:]
    results = pickle.loads((tmp_path / "results").read_bytes())

    for seed in recipes.SEEDS:
        ds, steps = recipes.random_pipeline(Dataset, seed)
        assert_same(ds, results[seed], str(steps))
        # Where TensorFlow traces a function, we see the shapes of one element only.
        if results[seed]["elements"] and not {"padded_batch", "window"} & {s[0] for s in steps}:
            assert specs_of(ds) == results[seed]["specs"], steps
    for name, ds in recipes.examples(Dataset, TensorSpec, tmp_path).items():
        assert_same(ds, results[name], name)
        assert specs_of(ds) == results[name]["specs"] or name == "windows", name
    for name, ds in recipes.loaders(utils, tmp_path).items():
        assert_same(ds, results[name], name, tolerance=1.01 if "grey" in name else 1e-3)
