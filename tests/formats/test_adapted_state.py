import copy
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import Input, layers
from tests.support import assert_close, assert_identical

X = {
    "text": ["ёж a a", "line\nbreak b", "b ёж ёж"],
    "code": np.array([2**62 + 1, 2**62, 2**62]),
    "size": np.array([1.0, 5.0, 9.0]),
}
both_layouts = pytest.mark.parametrize("name", ["m.weights.h5", "m.h5"])


def columns_model(data=None, units=2):
    vectors = {"max_tokens": 8, "pad_to_max_tokens": True}
    parts = [
        ("text", layers.TextVectorization(output_mode="tf_idf", **vectors)),
        ("text", layers.StringLookup(output_mode="one_hot", **vectors)),
        ("code", layers.IntegerLookup(output_mode="one_hot", **vectors)),
        ("size", layers.Discretization(num_bins=3, output_mode="one_hot")),
        ("size", layers.Normalization()),
    ]
    for key, layer in parts if data else ():
        layer.adapt(data[key])
    dtypes = {"text": "string", "code": "int64", "size": "float32"}
    inputs = {key: Input((1,), dtype=dtype) for key, dtype in dtypes.items()}
    features = layers.concatenate([layer(inputs[key]) for key, layer in parts])
    return kerasish.Model(inputs, layers.Dense(units)(features))


def bag_model(texts=None, units=1, **options):
    words = layers.TextVectorization(output_mode="count", name="words", **options)
    if texts:
        words.adapt(texts)
    return kerasish.Sequential([words, layers.Dense(units, name="head")])


def saved_bag(path):
    model = bag_model(["a b b"])
    outputs = model(["b a c"])
    model.save_weights(path)
    return outputs


@both_layouts
def test_a_fresh_model_gets_the_adapted_state(name, tmp_path, backend):
    model, fresh = columns_model(X), columns_model()
    model.save_weights(tmp_path / name)
    fresh.load_weights(tmp_path / name)
    for twin in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_identical(twin(X), model(X))


@both_layouts
@pytest.mark.parametrize("makes_parts_late", [False, True])
def test_an_unbuilt_model_builds_to_the_files_vocabulary(name, makes_parts_late, tmp_path):
    class Late(kerasish.Model):
        texts = None

        def build(self, shape):
            self.words, self.head = bag_model(self.texts).layers

        def call(self, x):
            return self.head(self.words(x))

    model, fresh = (Late(), Late()) if makes_parts_late else (bag_model(["a b b"]), bag_model())
    model.texts = ["a b b"]
    expected = model(["b a c"])
    model.save_weights(tmp_path / name)
    fresh.load_weights(tmp_path / name)
    assert_identical(fresh(["b a c"]), expected)


@both_layouts
def test_a_failed_load_leaves_the_vocabulary(name, tmp_path):
    saved_bag(tmp_path / name)
    built, unbuilt = bag_model(["x y"], units=2), bag_model(["x y"], units=2)
    built(["x"])
    with pytest.raises(ValueError, match="does not fit"):
        built.load_weights(tmp_path / name)
    unbuilt.load_weights(tmp_path / name)
    with pytest.raises(ValueError, match="does not fit"):
        unbuilt(["x"])
    for model in built, unbuilt:
        assert model.layers[0].get_vocabulary(False) == ["y", "x"]


@both_layouts
def test_a_damaged_vocabulary_changes_nothing(name, tmp_path):
    path = tmp_path / name
    saved_bag(path)
    path.write_bytes(path.read_bytes().replace(b'["b","a"]', b'["a","b"]'))
    model = bag_model(["x y"])
    before = model(["x"])
    with pytest.raises(ValueError, match="fails its checksum"):
        model.load_weights(path)
    assert_identical(model(["x"]), before)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: layers.TextVectorization(), r"starts with \['\[UNK\]'\]"),
        (lambda: layers.StringLookup(max_tokens=2), "needs 3 ids"),
        (lambda: layers.StringLookup(output_mode="tf_idf"), "idf_weights"),
        (lambda: layers.StringLookup(vocabulary=["z"], output_mode="count"), "would be 3 wide"),
        (lambda: layers.Discretization(num_bins=3), "another kind of layer"),
    ],
)
def test_state_that_does_not_fit_is_listed(make, message, tmp_path):
    def alone(layer):
        return kerasish.Sequential([Input((1,)), layer])

    alone(layers.StringLookup(vocabulary=["a", "b"])).save_weights(tmp_path / "m.h5")
    with pytest.raises(ValueError, match=f"(?s)does not fit.*{message}"):
        alone(make()).load_weights(tmp_path / "m.h5")


def test_skip_mismatch_keeps_a_new_vocabulary_and_fills_a_missing_one(tmp_path):
    saved_bag(tmp_path / "m.h5")
    model = bag_model(["x y z"])
    model(["x"])
    with pytest.warns(UserWarning, match="keeps its own adapted state"):
        model.load_weights(tmp_path / "m.h5", skip_mismatch=True)
    assert model.layers[0].get_vocabulary(False) == ["z", "y", "x"]
    fresh = bag_model()
    fresh.load_weights(tmp_path / "m.h5", skip_mismatch=True)
    assert fresh.layers[0].get_vocabulary(False) == ["b", "a"]


def test_by_name_and_without_the_preprocessing(tmp_path):
    expected = saved_bag(tmp_path / "m.h5")
    other = layers.StringLookup(vocabulary=["q"], name="other")
    model = bag_model(vocabulary=["x", "y"])
    x = Input((1,), dtype="string")
    both = kerasish.Model(x, [other(x), model.layers[1](model.layers[0](x))])
    with pytest.warns(UserWarning, match="'other': missing from the file"):
        both.load_weights(tmp_path / "m.h5", by_name=True)
    assert_identical(both(["b a c"])[1], expected)
    head = kerasish.Sequential([Input((3,)), layers.Dense(1)])
    head.load_weights(tmp_path / "m.h5")
    assert_identical(head([[1, 1, 1]]), expected)


def test_keras_opens_a_file_with_adapted_state(keras, tmp_path):
    def make(library, **options):
        bins = library.layers.Discretization(output_mode="one_hot", **options)
        return library.Sequential([library.Input((1,)), bins, library.layers.Dense(2)])

    x, ours = np.arange(9, dtype="float32")[:, None], make(kerasish, num_bins=3)
    ours.layers[0].adapt(x)
    ours.save_weights(tmp_path / "m.weights.h5")
    theirs = make(keras, bin_boundaries=ours.layers[0].bin_boundaries)
    theirs.load_weights(tmp_path / "m.weights.h5")
    assert_close(ours(x), theirs(x))


def test_idf_weights_are_where_keras_keeps_them(tmp_path):
    """Keras 3.16.0 on TensorFlow 2.22.0 wrote the file, and gave 31 for this text."""
    path = Path(__file__).with_name("keras_tf_idf.weights.h5")
    words = layers.TextVectorization(
        5, output_mode="tf_idf", pad_to_max_tokens=True, vocabulary=["a", "b"], idf_weights=[1, 1]
    )
    model = kerasish.Sequential([Input((1,), dtype="string"), words, layers.Dense(1)])
    model.load_weights(path)
    assert model(["a b b c"]).tolist() == [[31]]
    model.save_weights(tmp_path / "m.weights.h5")
    with h5py.File(path) as theirs, h5py.File(tmp_path / "m.weights.h5") as ours:
        for group in "vars", "_lookup_layer/vars":
            key = f"layers/text_vectorization/{group}/idf_weights"
            assert_identical(ours[key][()], theirs[key][()])
