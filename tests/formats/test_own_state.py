"""Keras's hooks for saving are called."""

from pathlib import Path

import keras
import numpy as np
import pytest

import kerasish as k
from kerasish import layers, ops
from kerasish.base.errors import FileError

X = np.ones((2, 2), "float32")


def shifted(library):
    class Shifted(library.layers.Dense):
        offset, factor = 0.0, 1.0

        def call(self, x):
            return super().call(x) * self.factor + self.offset

        def save_own_variables(self, store):
            super().save_own_variables(store)
            store["offset"] = np.array(self.offset)

        def load_own_variables(self, store):
            self.kernel.assign(store["0"])
            self.bias.assign(store["1"])
            self.offset = float(store["offset"][()])

        def save_assets(self, folder):
            Path(folder, "factor.txt").write_text(str(self.factor))

        def load_assets(self, folder):
            self.factor = float(Path(folder, "factor.txt").read_text())

    return Shifted


def make(library=k, cls=None, trained=False):
    inner = library.Sequential(
        [library.Input((2,)), (cls or shifted(library))(2, name="s")], name="i"
    )
    model = library.Sequential([library.Input((2,)), library.layers.Dense(2, name="d"), inner])
    if trained:
        inner.layers[0].offset, inner.layers[0].factor = 5.0, 3.0
    return model


def predictions(model):
    return model.predict_on_batch(X)


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "folder"])
def test_whole_models(name, tmp_path):
    model = make(trained=True)
    model.save(tmp_path / name, zipped=name != "folder")
    twin = k.models.load_model(tmp_path / name, {"Shifted": shifted(k)})
    np.testing.assert_array_equal(predictions(twin), predictions(model))


@pytest.mark.parametrize(("name", "by_name"), [("w.weights.h5", False), ("w.h5", True)])
def test_weights_files(name, by_name, tmp_path):
    model, fresh = make(trained=True), make()
    model.save_weights(tmp_path / name)
    fresh.load_weights(tmp_path / name, by_name=by_name)
    np.testing.assert_array_equal(predictions(fresh), predictions(model))
    with pytest.raises(FileError, match="hooks of Shifted"):
        make(cls=layers.Dense).load_weights(tmp_path / name)


def test_an_unbuilt_model_gets_them_as_it_builds(tmp_path):
    model = make(trained=True)
    model.save_weights(tmp_path / "w.weights.h5")
    fresh = k.Sequential([layers.Dense(2), k.Sequential([shifted(k)(2)])])
    fresh.load_weights(tmp_path / "w.weights.h5")
    np.testing.assert_array_equal(predictions(fresh), predictions(model))


@pytest.mark.parametrize(("writer", "reader"), [(k, keras), (keras, k)])
def test_exchange_with_keras(writer, reader, tmp_path):
    model = make(writer, trained=True)
    model.save(tmp_path / "m.keras")
    twin = reader.models.load_model(tmp_path / "m.keras", {"Shifted": shifted(reader)})
    np.testing.assert_allclose(predictions(twin), predictions(model), atol=1e-6)


class Bank(layers.Layer):
    """Its weight's size is known only from the data."""

    def remember(self, rows, label):
        self.rows, self.label = k.Variable(rows, trainable=False), label

    def call(self, x):
        return x + ops.sum(self.rows) if hasattr(self, "rows") else x

    def save_own_variables(self, store):
        store["a/rows"], store["label"] = self.rows, self.label

    def load_own_variables(self, store):
        self.remember(store["a/rows"], str(store["label"]))


def test_a_hook_may_make_weights_and_keep_text(tmp_path):
    model, fresh = (k.Sequential([k.Input((2,)), Bank(), layers.Dense(1)]) for _ in range(2))
    model.layers[0].remember(np.arange(3.0), "ключ")
    model.save(tmp_path / "m.keras")
    fresh.load_weights(tmp_path / "m.keras")
    for twin in fresh, k.models.load_model(tmp_path / "m.keras", {"Bank": Bank}):
        np.testing.assert_array_equal(predictions(twin), predictions(model))
        assert twin.layers[0].label == "ключ"


class Forgetful(layers.Dense):
    def save_own_variables(self, store):
        store["note"] = 1

    def load_own_variables(self, store):
        self.note = int(store["note"])


def test_weights_that_a_hook_leaves_out_are_kept_or_missed(tmp_path):
    model, fresh = make(cls=Forgetful), make(cls=Forgetful)
    model.save_weights(tmp_path / "w.weights.h5")
    fresh.load_weights(tmp_path / "w.weights.h5")
    np.testing.assert_array_equal(predictions(fresh), predictions(model))
    wider = make(cls=lambda units, name: Forgetful(3))
    before = predictions(wider)
    with pytest.raises(FileError, match="nothing in the file fits"):
        wider.load_weights(tmp_path / "w.weights.h5")
    np.testing.assert_array_equal(predictions(wider), before)
    assert not hasattr(wider.layers[1].layers[0], "note")


def test_state_that_nothing_would_load_is_refused(tmp_path):
    class Half(layers.Dense):
        save_own_variables = Forgetful.save_own_variables

    with pytest.raises(TypeError, match="Define load_own_variables"):
        make(cls=Half).save(tmp_path / "m.keras")


def test_hooks_of_optimizers_and_metrics(tmp_path):
    class Noting:
        note = 0

        def save_own_variables(self, store):
            super().save_own_variables(store)
            store["note"] = self.note

        def load_own_variables(self, store):
            super().load_own_variables(store)
            self.note = int(store["note"])

    class Descent(Noting, k.optimizers.Adam): ...

    class Error(Noting, k.metrics.MeanAbsoluteError): ...

    model, metric = make(cls=layers.Dense), Error()
    model.compile(Descent(), "mse", metrics=[metric])
    model.train_on_batch(X, X)
    model.optimizer.note, metric.note = 3, 4
    model.save(tmp_path / "m.keras")
    twin = k.models.load_model(tmp_path / "m.keras", {"Descent": Descent, "Error": Error})
    assert twin.optimizer.note == 3
    assert twin._kerasish_compiled_with["metrics"][0].note == 4
    k.models.load_model(tmp_path / "m.keras", compile=False)


class Sized(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight((self.rows, shape[-1]))

    def call(self, x):
        return x + ops.sum(self.table, 0)

    def get_build_config(self):
        return super().get_build_config() | {"rows": self.rows}

    def build_from_config(self, config):
        self.rows = config["rows"]
        super().build_from_config(config)


class Outer(k.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.sized = Sized()

    def call(self, x):
        return self.sized(x)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_build_configs(name, tmp_path):
    sized, outer = Sized(), Outer()
    sized.rows, outer.sized.rows = 3, 4
    outer(X)
    for model in k.Sequential([k.Input((2,)), sized]), outer, k.Sequential([k.Input((2,)), outer]):
        model.save(tmp_path / name)
        twin = k.models.load_model(tmp_path / name, {"Sized": Sized, "Outer": Outer})
        np.testing.assert_array_equal(predictions(twin), predictions(model))


class Pair(k.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x)

    def compile(self, first, second):
        super().compile()
        self.first, self.second = first, second

    def train_step(self, data):
        for optimizer, weight in zip((self.first, self.second), self.weights, strict=True):
            with k.GradientTape() as tape:
                loss = ops.sum(self(data[0]) ** 2)
            optimizer.apply([tape.gradient(loss, weight)], [weight])
        return {"loss": loss}

    def get_compile_config(self):
        return {"first": self.first, "second": k.optimizers.serialize(self.second)}

    def compile_from_config(self, config):
        self.compile(*(k.optimizers.deserialize(config[key]) for key in ("first", "second")))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_every_optimizer_of_a_model_goes_on(name, tmp_path):
    model = Pair()
    model(X)
    model.compile(k.optimizers.Adam(0.1), k.optimizers.SGD(0.1, 0.9))
    model.train_on_batch(X, X)
    model.save(tmp_path / name)
    twin = k.models.load_model(tmp_path / name, {"Pair": Pair})
    for one in model, twin:
        one.train_on_batch(X, X)
    np.testing.assert_array_equal(predictions(twin), predictions(model))
