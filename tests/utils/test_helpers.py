import json
import sys

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops, utils
from tests.support import assert_close, assert_identical, floats, run_python

RAGGED = [[1, 2, 3, 4], [], [5], [6, 7, 8]]


@pytest.mark.parametrize(
    "labels",
    [
        [0, 2, 1],
        2,
        np.array([[1], [0]], "uint8"),
        np.array([[0.0, 3.0], [1.0, 1.0]]),
        np.array([1, 2], object),
        ["1", "0"],
        [True, False],
    ],
)
@pytest.mark.parametrize("count", [None, 5])
def test_to_categorical_equals_keras(keras, labels, count):
    assert_identical(utils.to_categorical(labels, count), keras.utils.to_categorical(labels, count))


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan])
def test_to_categorical_shows_a_bad_label(label):
    with pytest.raises(ValueError, match=f"got the label {label}"):
        utils.to_categorical([0, label], 3)


def test_to_categorical_and_normalize_take_tensors(backend):
    hot = utils.to_categorical(ops.convert_to_tensor([1, 0]), 2)
    assert ops.is_tensor(hot)
    assert_identical(hot, [[0, 1], [1, 0]])
    ids = kerasish.Input((1,), dtype="int32")
    model = kerasish.Model(ids, utils.normalize(utils.to_categorical(ids, 2) + 3))
    assert_close(model(np.array([[1]])), [[0.6, 0.8]])


@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": 0, "order": 1}])
def test_normalize_equals_keras(keras, rng, options):
    x = rng.integers(256, size=(3, 4, 5), dtype="uint8")
    x[0] = 0
    assert_close(utils.normalize(x, **options), keras.utils.normalize(x, **options))


@pytest.mark.parametrize("padding", ["pre", "post"])
@pytest.mark.parametrize("truncating", ["pre", "post"])
@pytest.mark.parametrize(
    "rows, options",
    [
        (RAGGED, {}),
        (RAGGED, {"maxlen": 2, "value": -1}),
        (np.array(RAGGED, object), {"maxlen": 6, "dtype": "float32"}),
        ([[], [[1, 2], [3, 4], [5, 6]], [[7, 8]]], {"maxlen": 2}),
        ([["a", "bc", "d"], ["e"]], {"maxlen": 2, "dtype": object, "value": "<pad>"}),
    ],
)
def test_pad_sequences_equals_keras(keras, rows, options, padding, truncating):
    options = options | {"padding": padding, "truncating": truncating}
    ours, theirs = utils.pad_sequences(rows, **options), keras.utils.pad_sequences(rows, **options)
    assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())


def test_pad_sequences_loses_nothing_silently():
    assert utils.pad_sequences([["long", "b"], []], dtype=str, value="").tolist()[0][0] == "long"
    for rows, value, dtype in [
        ([[1, 2.0], [3]], 0.0, "int32"),
        ([[1, 0.5], [3]], 0.0, "float32"),
        ([[1, 2], [3]], -0.5, "float32"),
        ([[1, 2], [3]], -np.inf, "float32"),
        ([[1, 2**60 + 1], [3]], 0.0, "int64"),
        ([[0.5, 0.25], [2**30 + 1]], 0.0, "float64"),
        ([[0.5, 1e300], [3]], 0.0, "float64"),
    ]:
        padded = utils.pad_sequences(rows, value=value)
        assert (padded.dtype, padded.tolist()) == (dtype, [rows[0], [value, *rows[1]]])
    assert np.isnan(utils.pad_sequences([[None]], 2, "float32", value=None)).all()
    assert utils.pad_sequences([["1", "20"], ["0.5"]]).tolist() == [[1, 20], [0, 0.5]]
    for row, options, message in [
        ([0.5], {"dtype": "int32"}, "int32 cannot hold the value 0.5"),
        ([300], {"dtype": "uint8"}, "value 300"),
        ([1], {"dtype": "uint8", "value": -1}, "value -1"),
        ([2], {"dtype": bool}, "value 2"),
        ([1e6], {"dtype": "float16"}, "value 1000000"),
        (["long"], {"dtype": "U3", "value": ""}, "would cut 'long'"),
        ([None], {}, "expected numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            utils.pad_sequences([row], 2, **options)
    for rows, message in [
        ([1, 2], r"got 1 at index 0.*pass \[sequence\]"),
        (["a text"], "Turn text into ids"),
        ([[1], ["a"]], "index 1.*dtype=object"),
        ([[[1, 2]], [[1]]], r"shape \(1,\) at index 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            utils.pad_sequences(rows)


def test_get_source_inputs():
    a, b = kerasish.Input((2,)), kerasish.Input((2,))
    found = utils.get_source_inputs(layers.Dense(1)(a + b * a))
    assert [id(x) for x in found] == [id(a), id(b)]
    assert utils.get_source_inputs(a)[0] is a


def test_clear_session_restarts_names_and_leaves_models_working(rng):
    model, x = kerasish.Sequential([kerasish.Input((2,)), layers.Dense(1)]), floats(rng, 3, 2)
    before = model(x)
    utils.clear_session(free_memory=False)
    assert [layers.Dense(1).name for _ in range(2)] == ["dense", "dense_1"]
    assert_identical(model(x), before)


class Scale(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor


def test_objects_go_to_configs_and_back(keras):
    objects = [layers.Dense(3), kerasish.regularizers.L2(0.5), Scale(2)]
    config = json.loads(json.dumps(utils.serialize_keras_object(objects)))
    with pytest.raises(ValueError, match="Scale"):
        utils.deserialize_keras_object(config)
    with utils.CustomObjectScope({"Scale": Scale}):
        dense, penalty, scale = utils.deserialize_keras_object(config)
    assert (dense.units, penalty.l2, scale.factor) == (3, 0.5, 2)
    theirs = keras.utils.serialize_keras_object(keras.regularizers.L1(0.25))
    assert utils.deserialize_keras_object(theirs).l1 == 0.25
    old = {"class_name": "Scale", "config": {"factor": 3}}
    assert utils.deserialize_keras_object(old, module_objects=globals()).factor == 3


def test_progbar_prints_one_line_of_means_to_a_log(capsys):
    bar = utils.Progbar(4, stateful_metrics=["rate"])
    bar.add(1, [("loss", ops.convert_to_tensor(5.0)), ("rate", 1)])
    bar.add(3, [("loss", 1.0), ("rate", 0.5)])
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("4/4 - ") and line.endswith("loss: 2.0000 - rate: 0.5000")
    utils.Progbar(1, verbose=0).update(1)
    assert not capsys.readouterr().out


def test_progbar_redraws_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    bar = utils.Progbar(2, width=4, interval=0)
    bar.update(1)
    bar.update(2)
    _, first, last = capsys.readouterr().out.split("\r")
    assert first.startswith("1/2 |##  |") and last.startswith("2/2 |####|") and last[-1] == "\n"


def test_nothing_heavy_is_imported_until_it_is_needed():
    run_python("""
        import sys
        from kerasish import datasets, preprocessing, utils
        loaded = {"torch", "PIL", "scipy", "pandas", "pydot", "urllib.request"} & set(sys.modules)
        assert not loaded, loaded
    """)
