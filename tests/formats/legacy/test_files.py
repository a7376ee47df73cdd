"""Our own `.h5` files, Keras 3's, and the ways in which a file can be odd."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from kerasish.models import load_model
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.support import assert_close, assert_identical, floats, randomize_weights

KERAS_CANNOT_WRITE = """RandomBrightness RandomColorDegeneration RandomPosterization
RandomSaturation RandomSharpness Solarization""".split()  # noqa: SIM905


class Scaled(kerasish.Model):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.blocks = [layers.Dense(units), layers.BatchNormalization()]
        self.scale = kerasish.Variable(2.0)

    def call(self, x):
        return self.blocks[1](self.blocks[0](x)) * self.scale


def with_ops(library=kerasish):
    x, shared = library.Input((3,)), library.layers.Dense(3, "hard_sigmoid")
    inner = library.Sequential([library.Input((3,)), library.layers.BatchNormalization()])
    y = library.layers.Add()([shared(shared(x)), inner(x)]) + x * np.arange(3, dtype="float32")
    y = library.ops.concatenate([library.layers.Softmax()(y), library.ops.softmax(y)[:, 1:]], 1)
    return library.Model(x, library.layers.Dense(2)(library.ops.reshape(y, (-1, 5))))


@pytest.mark.parametrize("name", sorted(MAKERS))
def test_every_layer_round_trips(name):
    subject, file = Subject(name, 0).randomized(), io.BytesIO()
    subject.model.save(file, save_format="h5")
    assert_identical(load_model(file).predict_on_batch(subject.data), subject.predict())


@pytest.mark.parametrize("make", [with_ops, lambda: Scaled(2)])
@pytest.mark.parametrize("optimizer", ["adam", "nadam", "lamb"])
def test_training_goes_on_exactly(make, optimizer, rng, tmp_path):
    model, x, y = make(), floats(rng, 8, 3), floats(rng, 8, 2)
    model.layers[1].trainable = False
    model.compile(optimizer, kerasish.losses.Huber(0.5), metrics=["mae"])
    model.train_on_batch(x, y)
    model.save(tmp_path / "model.h5")
    twin = load_model(tmp_path / "model.h5", {"Scaled": Scaled})
    assert_identical(twin.train_on_batch(x, y), model.train_on_batch(x, y))
    assert_identical(twin.get_weights(), model.get_weights())
    assert not load_model(tmp_path / "model.h5", {"Scaled": Scaled}, compile=False).compiled
    model.save(tmp_path / "model.h5", include_optimizer=False)
    assert not load_model(tmp_path / "model.h5", {"Scaled": Scaled}).compiled


def test_a_long_config_and_odd_names(tmp_path):
    names = [f"a/very>long/name/{'x' * 200}/{i}" for i in range(400)]
    model = kerasish.Sequential([kerasish.Input((1,)), *(layers.Dense(1, name=n) for n in names)])
    model.save(tmp_path / "model.h5")
    twin = load_model(tmp_path / "model.h5")
    assert [layer.name for layer in twin.layers] == names
    assert_identical(twin.get_weights(), model.get_weights())


def test_a_file_of_version_1_still_loads():
    model = load_model(Path(__file__).with_name("version_1.h5"))
    assert_close(model(np.ones((1, 2))), ops.exp([[-1.0]]))
    assert int(model.optimizer.iterations) == 1


@pytest.mark.parametrize("where", ["model_config", "kerasish_config"])
def test_a_changed_config_fails_its_checksum(where, tmp_path):
    with_ops().save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        if where in file:
            file[where][5] += 1
        else:
            file.attrs[where] = file.attrs[where].replace(b"Softmax", b"ReLU")
    with pytest.raises(ValueError, match="checksum"):
        load_model(tmp_path / "model.h5")


@pytest.mark.parametrize("name", ["model.h5", "model.weights.h5"])
def test_weights_alone_are_no_model(name, tmp_path):
    with_ops().save_weights(tmp_path / name)
    with pytest.raises(ValueError, match="only weights.*load_weights"):
        load_model(tmp_path / name)


@pytest.fixture
def by_keras_3(keras, rng, tmp_path):
    model, x, y = with_ops(keras), floats(rng, 8, 3), floats(rng, 8, 2)
    randomize_weights(model, rng)
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae", keras.metrics.LogCoshError()])
    model.train_on_batch(x, y)
    model.save(tmp_path / "model.h5")
    return model, tmp_path / "model.h5", x, y


def test_we_open_keras_3s_file_and_train_on(by_keras_3):
    theirs, path, x, y = by_keras_3
    ours = load_model(path)
    assert_close(ours.predict_on_batch(x), theirs.predict_on_batch(x))
    ours.train_on_batch(x, y)
    theirs.train_on_batch(x, y)
    assert_close(ours.get_weights(), theirs.get_weights(), 1e-4)


@pytest.mark.parametrize("name", sorted(MAKERS))
def test_we_open_every_layer_in_keras_3s_file(name, keras, tmp_path):
    ours = Subject(name, 1).randomized()
    if ours.case.differs_from_keras or name in KERAS_CANNOT_WRITE:
        pytest.skip(ours.case.differs_from_keras or "Keras cannot write it to an .h5")
    Subject(name, 1, keras).with_weights_of(ours).model.save(tmp_path / "model.h5")
    assert_close(load_model(tmp_path / "model.h5").predict_on_batch(ours.data), ours.predict())


def test_keras_3_records_masks_as_ops_and_counts_nested_calls_its_own_way(keras, tmp_path):
    steps, ids = keras.Input((4, 2)), keras.Input((4,), dtype="int32")
    inner = keras.Model(steps, keras.layers.Bidirectional(keras.layers.LSTM(2))(steps))
    embedded = keras.layers.Embedding(5, 2, mask_zero=True)(ids)
    outputs = [keras.layers.GRU(2)(embedded), inner(embedded), inner(1 - embedded / 2)]
    theirs, x = keras.Model(ids, outputs), np.array([[1, 2, 0, 0], [4, 3, 2, 1]], "int32")
    theirs.save(tmp_path / "model.h5")
    assert_close(load_model(tmp_path / "model.h5").predict_on_batch(x), theirs.predict_on_batch(x))


@pytest.mark.parametrize("settings", ['{"loss": "my_loss"}', "not JSON", "[1]"])
def test_compile_settings_never_stop_a_load(settings, by_keras_3):
    theirs, path, x, _ = by_keras_3
    with h5py.File(path, "r+") as file:
        if "loss" in settings:
            settings = json.dumps(json.loads(file.attrs["training_config"]) | json.loads(settings))
        file.attrs["training_config"] = settings
        file.attrs["model_config"] = np.bytes_(json.dumps(file.attrs["model_config"]))  # Twice.
    with pytest.warns(UserWarning, match="not compiled"):
        ours = load_model(path)
    assert not ours.compiled
    assert_close(ours.predict_on_batch(x), theirs.predict_on_batch(x))
    if "my_loss" in settings:
        assert load_model(path, {"my_loss": kerasish.losses.huber}).compiled
