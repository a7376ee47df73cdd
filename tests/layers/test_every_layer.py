"""One suite over every public layer, on seeded random mixes of its options."""

import copy
import json
import pickle
import zlib

import numpy as np
import pytest

import kerasish
from kerasish.base import nest
from tests.layers.cases import EXCUSED, MAKERS, MIXES
from tests.support import (
    assert_close,
    assert_identical,
    floats,
    randomize_weights,
    to_array,
    using_backend,
)

every_case = pytest.mark.parametrize(
    "name, mix", [(n, i) for n in sorted(MAKERS) for i in range(MIXES[n])]
)


class Subject:
    """A layer in a functional model of its own, in either library."""

    def __init__(self, name, mix, library=kerasish, layer=None):
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), mix])
        self.case = case = MAKERS[name](self.rng, name)
        options, call = (x(library) if callable(x) else x for x in (case.options, case.call))
        self.layer = getattr(library.layers, name)(**options) if layer is None else layer
        self.data, symbols = [], []

        def as_input(x):
            if not isinstance(x, np.ndarray):
                return x
            self.data.append(x)
            dtype = "string" if x.dtype.kind in "OU" else x.dtype.name
            symbols.append(library.Input(x.shape[1:], dtype=dtype))
            return symbols[-1]

        first, call = nest.map_leaves(as_input, (case.inputs, call))
        self.model = library.Model(symbols, self.layer(first, **call))

    def randomized(self):
        randomize_weights(self.layer, self.rng)
        return self

    def with_weights_of(self, other):
        self.layer.set_weights(other.layer.get_weights())
        return self

    def predict(self):
        return self.model.predict_on_batch(self.data)


def test_every_public_layer_is_enrolled_or_excused():
    public = (getattr(kerasish.layers, name) for name in dir(kerasish.layers))
    names = {x.__name__ for x in public if isinstance(x, type) and issubclass(x, kerasish.Layer)}
    assert names == MAKERS.keys() | EXCUSED.keys()


@every_case
def test_static_shape_and_dtype_are_the_real_ones(name, mix):
    subject = Subject(name, mix)
    for symbol, real in zip(subject.model.outputs, nest.flatten(subject.predict()), strict=True):
        assert len(symbol.shape) == real.ndim
        assert all(size in (None, real.shape[i]) for i, size in enumerate(symbol.shape))
        assert symbol.dtype == kerasish.backend.standardize_dtype(real.dtype)


@every_case
def test_config_weights_and_copies_round_trip(name, mix, tmp_path):
    subject = Subject(name, mix).randomized()
    expected = subject.predict()
    config = json.loads(json.dumps(kerasish.layers.serialize(subject.layer)))
    for suffix in ".weights.h5", ".h5":
        twin = Subject(name, mix, layer=kerasish.layers.deserialize(config))
        assert json.loads(json.dumps(kerasish.layers.serialize(twin.layer))) == config
        subject.model.save_weights(tmp_path / f"layer{suffix}")
        twin.model.load_weights(tmp_path / f"layer{suffix}")
        assert_identical(twin.predict(), expected)
    for model in copy.deepcopy(subject.model), pickle.loads(pickle.dumps(subject.model)):
        assert_identical(model.predict_on_batch(subject.data), expected)


@every_case
def test_numpy_equals_torch(name, mix):
    subject = Subject(name, mix).randomized()
    weights, expected = subject.layer.get_weights(), subject.predict()
    with using_backend("numpy"):
        twin = Subject(name, mix)
        twin.layer.set_weights(weights)
        assert_close(twin.predict(), expected, 1e-4)


@every_case
@pytest.mark.filterwarnings("ignore:.*no trainable weights")
def test_outputs_files_and_one_update_equal_keras(name, mix, keras, tmp_path):
    ours = Subject(name, mix).randomized()
    if ours.case.differs_from_keras:
        pytest.skip(ours.case.differs_from_keras)
    theirs = Subject(name, mix, keras).with_weights_of(ours)
    outputs = nest.flatten(ours.predict())
    assert_close(outputs, theirs.predict() if len(outputs) > 1 else [theirs.predict()], 1e-4)
    assert [x.shape for x in ours.model.outputs] == [x.shape for x in theirs.model.outputs]
    if not ours.layer.weights:
        return

    for writer, library in (ours, keras), (theirs, kerasish):
        writer.model.save_weights(tmp_path / "layer.weights.h5")
        reader = Subject(name, mix, library)
        reader.model.load_weights(tmp_path / "layer.weights.h5")
        assert_identical(reader.layer.get_weights(), ours.layer.get_weights())

    if ours.case.random_in_training or not ours.layer.trainable_weights:
        return
    targets, losses = [floats(ours.rng, *y.shape) for y in outputs], []
    for subject, library in (ours, kerasish), (theirs, keras):
        subject.model.compile(library.optimizers.SGD(0.1), "mse")
        logs = subject.model.train_on_batch(
            subject.data, targets if len(targets) > 1 else targets[0], return_dict=True
        )
        losses.append(logs["loss"])
    assert_close(*losses, 1e-4)
    assert_close(ours.layer.get_weights(), [to_array(w) for w in theirs.layer.weights], 1e-4)


@pytest.mark.parametrize(
    "name, mix", [(n, i) for n in sorted(MAKERS) for i in range(min(MIXES[n], 2))]
)
@pytest.mark.filterwarnings("ignore:.*includes a `lambda`")
def test_keras_and_we_open_each_others_archives(name, mix, keras, tmp_path):
    ours, path = Subject(name, mix).randomized(), tmp_path / "model.keras"
    function = getattr(ours.layer, "function", None)  # A Lambda's.
    expected, custom = ours.predict(), {ours.layer.name: function} if function else {}
    ours.model.save(path)
    assert_identical(kerasish.models.load_model(path, custom).predict_on_batch(ours.data), expected)
    if ours.case.differs_from_keras:
        return
    theirs = keras.models.load_model(path, custom)
    assert_close(nest.flatten(theirs.predict_on_batch(ours.data)), nest.flatten(expected), 1e-4)

    theirs = Subject(name, mix, keras).with_weights_of(ours)
    theirs.model.save(path)
    loaded = kerasish.models.load_model(path, {theirs.layer.name: function} if function else {})
    assert_close(loaded.predict_on_batch(ours.data), expected)
