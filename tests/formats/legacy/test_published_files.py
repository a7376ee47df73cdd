"""Files that people published, from Keras 1.1 to tf.keras 2.11, against their writers' outputs."""

import io
import json
import warnings

import numpy as np
import pytest

import kerasish
from kerasish.base import nest
from kerasish.models import load_model, model_from_json
from tests.support import assert_identical, shared_file

NAMES = """k1_mnist_th k1_lstm_tdd k1_bilstm k1_emb_conv1d k1_bn_conv_th k2_xception k2_conv_th
k2_traffic_gru k2_deepcut k2_mtcnn12 k2_splice_donor tf_oplayer tf_teachable tf_resnet8
tf_attention k2_func_lstm"""


def paths_of(name):
    manifest = json.loads(shared_file("keras-files", "manifest.json").read_text())
    (files,) = (entry["files"] for entry in manifest if entry["name"] == name)
    return [shared_file("keras-files", file) for file in files]


def load(name, **options):
    first, *weights = paths_of(name)
    if not weights:
        return load_model(first, **options)
    model = model_from_json(first.read_text())
    model.load_weights(*weights, **options)
    return model


def reference(name):
    arrays = np.load(shared_file("keras-files", f"{name}.npz"))
    return [[arrays[key] for key in sorted(arrays) if key[0] == side] for side in "xy"]


def is_right(model, name):
    inputs, expected = reference(name)
    outputs = nest.flatten(model.predict_on_batch(inputs if inputs[1:] else inputs[0]))
    pairs = zip(outputs, expected, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, atol=1e-5, rtol=1e-4) for a, b in pairs)


@pytest.mark.parametrize("name", NAMES.split())
def test_outputs_are_the_writers(name, backend):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = load(name)
    assert is_right(model, name)
    guess = "Guessing theano" if name.endswith("_th") else "Guessing tensorflow"
    said = [str(warning.message) for warning in said if warning.category is UserWarning]
    expected = [guess] * name.startswith("k1") + ["attend to one another"] * ("attention" in name)
    assert len(said) == len(expected) and all(map(str.__contains__, said, expected))


@pytest.mark.parametrize("name", ["k1_mnist_th", "k1_bn_conv_th", "k2_conv_th"])
def test_written_by_overrides_the_guess(name):
    assert is_right(load(name, written_by="theano"), name)
    assert not is_right(load(name, written_by="tensorflow"), name)


@pytest.mark.parametrize("name", ["k1_bilstm", "k2_traffic_gru", "tf_oplayer"])
@pytest.mark.parametrize("save_format", ["h5", "keras"])
def test_an_old_meaning_survives_saving_again(name, save_format):
    file = io.BytesIO()
    load(name, written_by="tensorflow").save(file, save_format=save_format)
    assert is_right(load_model(file), name)


@pytest.mark.parametrize(
    "name, first_slot",
    [
        ("k2_deepcut", "training/Adam/Variable:0"),
        ("k2_traffic_gru", "training/RMSprop/Variable:0"),
        ("tf_resnet8", "Adam/conv2d/kernel/m:0"),
    ],
)
def test_optimizer_state_comes_along(name, first_slot):
    import h5py

    model = load(name)
    with h5py.File(paths_of(name)[0]) as file:
        assert_identical(model.optimizer.variables[2], file["optimizer_weights"][first_slot][()])
    inputs, targets = reference(name)
    assert np.isfinite(model.train_on_batch(inputs, targets[0])).all()


def test_weights_of_a_whole_keras_1_model_go_into_one_made_in_code():
    layers = kerasish.layers
    model = kerasish.Sequential([layers.Embedding(4, 5), layers.Conv1D(6, 3), layers.Flatten()])
    model.load_weights(*paths_of("k1_emb_conv1d"), written_by="tensorflow")
    assert is_right(model, "k1_emb_conv1d")
