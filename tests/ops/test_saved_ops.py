"""A functional model of each op goes into a `.keras` file and back, here and with Keras."""

import os

import numpy as np
import pytest

import kerasish
from kerasish import ops
from kerasish.base import nest
from tests.ops.cases import CASES
from tests.ops.test_every_op import run
from tests.support import assert_close

SOME = """adaptive_max_pool bitwise_left_shift cdist fold image.map_coordinates image.ssim istft
lstsq nanpercentile rearrange rms_normalization segment_min select unique"""
# Keras lacks these, or on torch gives other results than it documents.
OTHERWISE = {"empty_like", "linear", "nonzero", "size", "take"}
NAMES = sorted(CASES.keys() - OTHERWISE) if os.environ.get("KERASISH_LONG_TESTS") else SOME.split()


def saved(library, name, path):
    """The inputs of the model, or None if it could have none."""
    inputs, arrays = [], []

    def stand_in(array):
        arrays.append(array)
        inputs.append(library.Input(batch_shape=array.shape, dtype=array.dtype.name))
        return inputs[-1]

    outputs = nest.flatten(run(library.ops, name, CASES[name][0], stand_in))
    if not inputs or any(x.dtype.kind == "c" for x in arrays):
        pytest.skip("No array is among its arguments that a model takes.")
    library.Model(inputs, outputs).save(path)
    return arrays


@pytest.mark.parametrize("name", NAMES)
def test_what_we_save_loads_here_and_in_keras(keras, name, tmp_path):
    arrays = saved(kerasish, name, path := tmp_path / "m.keras")
    expected = run(ops, name, CASES[name][0], np.copy)
    assert_close(nest.flatten(kerasish.saving.load_model(path)(arrays)), expected)
    assert_close(nest.flatten(keras.saving.load_model(path)(arrays)), expected, 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_what_keras_saves_loads_here(keras, name, tmp_path):
    arrays = saved(keras, name, path := tmp_path / "m.keras")
    expected = run(ops, name, CASES[name][0], np.copy)
    assert_close(nest.flatten(kerasish.saving.load_model(path)(arrays)), expected)
