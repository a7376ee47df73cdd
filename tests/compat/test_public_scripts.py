"""Idioms of published scripts."""

import json

import numpy as np
import pandas as pd
import pytest
from kerasish.utils.generic_utils import has_arg, to_list

import kerasish
from kerasish import Input, Model, Sequential, layers, losses, metrics, ops, utils
from kerasish import tensorflow as tf
from tests.support import assert_close, floats, run_python


def test_ops_and_operators_take_frames(rng):
    x = floats(rng, 3, 2)
    assert_close(ops.argmax(pd.DataFrame(x), axis=1), x.argmax(1))
    assert_close(ops.ones((3, 2)) - pd.DataFrame(x), 1 - x)


def test_an_array_of_ints_multiplies_floats(rng):
    x, swap = floats(rng, 2, 2), np.array([[0, 1], [1, 0]])
    assert_close(swap @ ops.array(x), swap @ x)
    assert_close(ops.array(x) @ swap, x @ swap)


def test_numbers_cut_from_a_table_with_text(rng):
    table = pd.DataFrame({"a": [0.5, 1.5], "b": [1, 2], "kind": ["x", "y"]}).values
    model = Sequential([Input((2,)), layers.Dense(1)])
    assert_close(model.predict(table[:, :2], verbose=0), model(np.array([[0.5, 1], [1.5, 2]])))
    with pytest.raises(ValueError, match="strings|dtype object"):
        model.predict(table[:, 1:], verbose=0)


def test_converted_strings_go_into_a_lookup():
    lookup = layers.StringLookup(vocabulary=["a", "b"])
    assert_close(lookup(ops.convert_to_tensor(["b", "z"])), [2, 0])


def test_strings_change_shape_inside_a_model():
    x, lookup = Input((), dtype="string"), layers.StringLookup(vocabulary=["a", "b"])
    column = ops.expand_dims(x, -1)
    assert (column.shape, column.dtype) == ((None, 1), "string")
    model = Model(x, lookup(ops.reshape(ops.squeeze(column, 1), (-1, 1, 1))))
    assert_close(model.predict(np.array(["b", "a", "z"]), verbose=0), [[[2]], [[1]], [[0]]])


def test_pieces_of_strings_become_numbers():
    pieces = tf.strings.split(["1,2.5", "3"], ",")
    assert_close(tf.strings.to_number(pieces).to_tensor(), [[1, 2.5], [3, 0]])
    assert tf.strings.upper(tf.strings.split(["a b", "c"])).to_list() == [[b"A", b"B"], [b"C"]]


def test_a_number_is_the_target_of_a_whole_column():
    accuracy = metrics.BinaryAccuracy()
    accuracy.update_state(1.0, ops.array([[0.9], [0.2], [0.8], [0.7]]))
    assert_close(accuracy.result(), 0.75)
    with pytest.raises(ValueError, match="expected the same shape"):
        accuracy.update_state(1.0, ops.ones((4, 2)))


def test_smart_resize_crops(tmp_path):
    image = np.zeros((2, 6, 3))
    image[:, 2:4] = 200
    utils.save_img(tmp_path / "wide.png", image, scale=False)
    images = utils.image_dataset_from_directory(tmp_path, None, image_size=2, smart_resize=True)
    assert_close(next(iter(images)), np.full((1, 2, 2, 3), 200))


def test_a_sequential_takes_other_lengths_where_its_layers_do(keras, rng):
    def stack(k):
        return k.Sequential([k.Input((13, 2)), k.layers.LSTM(3), k.layers.Dense(1)])

    ours, theirs, x = stack(kerasish), stack(keras), floats(rng, 5, 4, 2)
    ours.set_weights(theirs.get_weights())
    assert_close(ours.predict(x, verbose=0), theirs.predict(x, verbose=0))
    flat = Sequential([Input((2, 4)), layers.Flatten(), layers.Dense(1)])
    for model, wrong in (ours, x[..., :1]), (Model(ours.inputs, ours.outputs), x), (flat, x):
        with pytest.raises(ValueError, match=r"expected \(None, "):
            model.predict(wrong, verbose=0)


def test_one_label_goes_with_a_map_of_one_pixel(rng):
    logits, labels = floats(rng, 3, 4), np.array([0, 3, 1])
    expected = np.log(np.exp(logits).sum(1)) - logits[range(3), labels]
    for given in labels, labels[:, None]:
        values = losses.sparse_categorical_crossentropy(given, logits[:, None, None], True)
        assert_close(values, expected[:, None, None])
    with pytest.raises(ValueError, match="one class index for each sample"):
        losses.sparse_categorical_crossentropy(labels, floats(rng, 3, 2, 1, 4), True)


def test_an_empty_list_is_no_targets(rng):
    x, data = Input((2,)), floats(rng, 4, 2)
    model = Model(x, y := layers.Dense(1)(x))
    model.add_loss(y * y)
    model.compile("sgd")
    expected = (model.predict(data, verbose=0) ** 2).mean()
    assert_close(model.evaluate(iter([(data, [])]), verbose=0), expected)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="target"):
        model.fit(data, [], verbose=0)


def test_a_placeholder_loss_of_zero_takes_any_weights(rng):
    x, data, weights = Input((2,)), floats(rng, 4, 2), np.arange(4.0)
    model = Model(x, [layers.Dense(2)(x), x * 2])
    model.compile("sgd", ["mse", lambda y, p: ops.mean(ops.zeros_like(p))])
    errors = ((model.predict(data, verbose=0)[0] - data) ** 2).mean(-1)
    loss = model.evaluate(data, [data, data], sample_weight=weights, verbose=0)[0]
    assert_close(loss, (errors * weights).mean())
    model.compile("sgd", ["mse", lambda y, p: ops.mean(p * p)])
    with pytest.raises(ValueError, match="cannot tell the samples apart"):
        model.evaluate(data, [data, data], sample_weight=weights, verbose=0)


def test_own_steps_may_share_a_private_compute_loss():
    class HalfOwn(Model):
        def _compute_loss(self, data):
            return ops.sum(data)

        def train_step(self, data):
            return {"total": self._compute_loss(data)}

    class Own(HalfOwn):
        test_step = HalfOwn.train_step

    model = Own()
    model.compile()
    assert model.evaluate(np.ones((2, 3)), verbose=0, return_dict=True)["total"] == 6
    with pytest.raises(NotImplementedError, match="Override train_step and test_step"):
        HalfOwn()


def test_small_helpers_of_keras_2():
    def function(a, *rest, b, **more): ...

    assert [has_arg(function, name) for name in ("a", "rest", "b", "c")] == [1, 0, 1, 0]
    assert has_arg(function, "c", accept_all=True)
    assert [to_list((1,)), to_list((1,), True), to_list([1])] == [[(1,)], [1], [1]]
    x = Input((2,), name="features")
    assert Model(x, x * 2).input_names == ["features"]


PRIVATE_IMPORTS = """
import json, sys
from kerasish.tensorflow.imports import take_over
take_over()
import keras
from keras.src.legacy.preprocessing.image import ImageDataGenerator
from keras.src.legacy.preprocessing.text import Tokenizer
for space, name, module, own_name in json.loads(sys.argv[1]):
    found = getattr(__import__(module, fromlist=[own_name]), own_name)
    assert found is getattr(getattr(keras, space), name), (module, name)
assert callable(keras.layers.add) and keras.layers.merging.add is keras.layers.add
try:
    from keras.src.utils import no_such_function
except ImportError:
    print("refused")
"""


def test_each_class_can_be_imported_from_its_file_in_keras(keras):
    rows = [
        (space, name, x.__module__, x.__name__)
        for space in ("layers", "callbacks", "optimizers", "models", "metrics", "utils")
        for name, x in vars(getattr(keras, space)).items()
        if getattr(x, "__name__", "") == name and hasattr(getattr(kerasish, space), name)
        if getattr(x, "__module__", "").startswith("keras.src.")
    ]
    assert len(rows) > 250
    assert "refused" in run_python(PRIVATE_IMPORTS, json.dumps(rows)).stdout
