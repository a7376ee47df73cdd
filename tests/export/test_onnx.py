"""ONNX Runtime gives `predict`'s numbers, at sizes that the export did not see.

An export warns if its own trial fails, and a warning fails a test.
"""

import copy
import functools
import os
import sys
import warnings

import numpy as np
import pytest

import kerasish
from kerasish import Input, TensorSpec, cli, layers, ops
from kerasish.backend.traces import TracingError
from kerasish.base import nest
from tests.formats.legacy.test_published_files import NAMES, paths_of, reference
from tests.support import assert_close, floats, randomize_weights, using_backend

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


@pytest.fixture(scope="module", autouse=True)
def translations_are_read_once():
    """torch builds its table of them anew for each export, which is most of a small one's time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    read = functools.cache(ONNXRegistry.from_torchlib)

    def copied(*args, **kwargs):
        table = copy.copy(read(*args, **kwargs))
        table.functions = {target: list(found) for target, found in table.functions.items()}
        return table

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(copied))
        yield


class Exported:
    def __init__(self, path):
        self.proto = onnx.load(path)
        onnx.checker.check_model(self.proto, full_check=True)
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = {x.name: x.shape for x in self.session.get_inputs()}
        self.outputs = [y.name for y in self.session.get_outputs()]
        self.operators = [node.op_type for node in self.proto.graph.node]

    def __call__(self, inputs):
        return self.session.run(None, dict(zip(self.inputs, nest.flatten(inputs), strict=True)))


@pytest.fixture
def export(tmp_path, rng):
    def export(model, *batches, **options):
        randomize_weights(model, rng)
        model.export(tmp_path / "model.onnx", format="onnx", **options)
        exported = Exported(tmp_path / "model.onnx")
        for x in batches:
            assert_close(exported(x), nest.flatten(model.predict_on_batch(x)), 5e-5)
        return exported

    return export


def test_a_convolutional_and_dense_model_takes_any_image_size(export, rng, tmp_path):
    stack = [
        Input((None, None, 3), name="image"),
        layers.Rescaling(0.5),
        layers.Conv2D(4, 3, strides=2, padding="same", name="stem"),
        layers.BatchNormalization(),
        layers.SeparableConv2D(4, 2, padding="same", activation="relu"),
        layers.MaxPooling2D(padding="same"),
        layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.5),
        layers.Dense(3, "softmax", name="kind"),
    ]
    sizes = (1, 1, 1), (2, 9, 14), (5, 20, 7)
    exported = export(kerasish.Sequential(stack), *(floats(rng, *size, 3) for size in sizes))
    assert exported.inputs == {"image": ["batch", "image_1", "image_2", 3]}
    assert exported.outputs == ["kind"]
    content = (tmp_path / "model.onnx").read_bytes()
    assert b".py" not in content and b"kind/kernel" in content
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_other_layers_side_by_side(export, rng):
    import torch

    x = Input((4, 6, 2))
    rows, video = layers.Reshape((4, 12))(x), layers.Reshape((2, 2, 6, 2))(x)
    module = torch.nn.Sequential(torch.nn.Linear(12, 3), torch.nn.BatchNorm1d(4))
    of_images = [
        layers.UpSampling2D(),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Resizing(3, 4),
        layers.AveragePooling2D(3, padding="same"),
        layers.DepthwiseConv2D(2, dilation_rate=2, activation="gelu"),
        layers.GroupNormalization(2),
        layers.Cropping2D(1),
        layers.PReLU(),
        layers.TimeDistributed(layers.Dense(2, "selu")),
    ]
    outputs = [layer(x) for layer in of_images] + [
        layers.Conv3D(2, 2, activation="elu")(video),
        layers.ConvLSTM2D(2, 2)(video),
        layers.GlobalAveragePooling1D()(layers.Masking()(rows)),
        layers.Dot(2, normalize=True)([rows, rows]),
        layers.TorchModuleWrapper(module)(rows),
    ]
    export(kerasish.Model(x, outputs), floats(rng, 1, 4, 6, 2), floats(rng, 5, 4, 6, 2))


def test_recurrent_layers_keep_a_free_length_in_every_export(export, rng):
    for _ in range(2):
        x = Input((None, 3))
        y, h, c = layers.LSTM(4, return_sequences=True, return_state=True)(x)
        y = layers.GRU(4, return_sequences=True, go_backwards=True)(y, initial_state=h)
        y = layers.Bidirectional(layers.SimpleRNN(2, "relu", False, return_sequences=True))(y)
        model = kerasish.Model(x, [y, c, layers.SimpleRNN(2)(y)])
        exported = export(model, floats(rng, 1, 1, 3), floats(rng, 5, 9, 3))
        counts = [exported.operators.count(kind) for kind in ("LSTM", "GRU", "RNN", "Loop")]
        assert counts == [1, 1, 3, 0]


def test_torchs_recurrent_modules_keep_a_free_length(export, rng):
    from torch import nn

    class Recurrent(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 2, batch_first=True, bidirectional=True)
            self.gru = nn.GRU(4, 2, 2)

        def call(self, x):
            y, (_, c) = self.lstm(x)
            return self.gru(y.transpose(0, 1))[0].transpose(0, 1) + c[1][:, None]

    (model := Recurrent())(floats(rng, 2, 4, 3))
    export(model, floats(rng, 1, 1, 3), floats(rng, 3, 7, 3))


PADDED = np.array([[3, 4, 0, 0, 0], [0, 0, 1, 2, 5], [1, 0, 2, 0, 3], [0, 0, 0, 0, 0]], "int32")


def test_masks_anywhere_in_a_row_and_an_id_out_of_range(export):
    ids = Input((None,), dtype="int32")
    x = layers.Embedding(6, 3, mask_zero=True, name="table")(ids)
    outputs = [
        *layers.LSTM(2, return_sequences=True, return_state=True)(x),
        layers.Bidirectional(layers.GRU(2, return_sequences=True))(x),
        layers.SimpleRNN(2)(x),
        layers.LSTM(2, recurrent_activation="hard_sigmoid", return_sequences=True)(x),
        layers.GRU(2, reset_after=False)(x),
    ]
    exported = export(kerasish.Model(ids, outputs), PADDED, PADDED[:1, :1], np.tile(PADDED, 9))
    assert exported.operators.count("Loop") == 2
    for bad in 6, -1:
        with pytest.raises(Exception, match="table"):
            exported(np.array([[1, bad]], "int32"))


def test_attention_with_masks_and_two_lengths(export, rng):
    ids, memory = Input((None,), dtype="int32"), Input((None, 4))
    x = layers.Embedding(6, 4, mask_zero=True)(ids)
    x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    outputs = {
        "cross": layers.GroupQueryAttention(2, 4, 2)(memory, x),
        "causal": layers.MultiHeadAttention(2, 2)(memory, memory, use_causal_mask=True),
        "luong": layers.Attention()([x, memory]),
        "bahdanau": layers.AdditiveAttention()([memory, x]),
    }
    model = kerasish.Model({"ids": ids, "memory": memory}, outputs)
    batches = [
        {"ids": PADDED, "memory": floats(rng, 4, 7, 4)},
        {"ids": PADDED[:1, :2], "memory": floats(rng, 1, 1, 4)},
    ]
    exported = export(model, *batches)
    assert exported.inputs == {"ids": ["batch", "ids_1"], "memory": ["batch", "memory_1", 4]}
    assert exported.outputs == sorted(outputs)


class Cell(layers.Layer):
    state_size = 2

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2, "tanh")

    def call(self, x, states):
        state = self.dense(ops.concatenate([x, states[0]], -1))
        return state, [state]


class Tagger(kerasish.Model):
    def __init__(self):
        super().__init__()
        self.tower = [layers.Conv1D(4, 3, padding="causal"), layers.RNN(Cell(), True)]
        self.scale = kerasish.Variable(2.0)

    def call(self, x, training=False):
        for layer in self.tower:
            x = layer(x)
        return x * self.scale + ops.cast(ops.arange(ops.shape(x)[1]), "float32")[:, None]


def test_a_subclassed_model_gets_a_free_length_if_it_takes_one(export, rng):
    model = Tagger()
    model(floats(rng, 2, 6, 3))
    export(model, floats(rng, 1, 1, 3), floats(rng, 3, 11, 3))

    flat = kerasish.Sequential([layers.Flatten(), layers.Dense(2)])
    flat(floats(rng, 2, 6, 3))
    assert list(export(flat, floats(rng, 5, 6, 3)).inputs.values()) == [["batch", 6, 3]]
    fixed = export(flat, floats(rng, 1, 6, 3), input_signature=[TensorSpec((1, 6, 3), name="x")])
    assert fixed.inputs == {"x": [1, 6, 3]}


def wrapping(function, shape=(3,)):
    return kerasish.Sequential([Input(shape), layers.Lambda(function)])


def test_nested_loops_and_branches(export, rng):
    weight = kerasish.Variable(floats(rng, 3, 3) / 3)

    @ops.custom_gradient
    def halved(x):
        return x / 2, lambda upstream: upstream

    def function(x):
        def shrink(y):
            return ops.fori_loop(0, 2, lambda i, z: halved(z) + ops.tanh(x @ weight) / 100, y)

        def body(count, y):
            return count + 1, ops.cond(count % 2 == 0, lambda: shrink(y), lambda: y)

        count, y = ops.while_loop(lambda _, y: ops.max(ops.abs(y)) > 1, body, (0, x))
        return ops.scan(lambda total, row: (total + row, total), y[0], y)[1] + count

    batches = [floats(rng, rows, 3) * scale for rows, scale in ((1, 0.01), (4, 3), (7, 500))]
    assert export(wrapping(function), *batches).operators.count("Loop") == 2


def test_dtypes_and_names_of_odd_inputs_and_outputs(export, rng):
    pixels, wide = Input((3,), dtype="uint8", name="x"), Input((3,), dtype="float64")
    unused, same = Input((), dtype="bool"), layers.Rescaling(1 / 255, name="twice")(pixels)
    outputs = [pixels, same, same, ops.argmax(wide, -1), wide * 3 > 0, ops.sum(wide)]
    batch = [rng.integers(0, 256, (4, 3), "uint8"), rng.normal(size=(4, 3)), np.ones(4, bool)]
    model = kerasish.Model([pixels, wide, unused], outputs)
    exported = export(model)
    for ours, theirs in zip(model(batch), exported(batch), strict=True):
        assert_close(theirs, ours)
        assert theirs.dtype == ours.numpy().dtype
    assert exported.outputs[:3] == ["x_1", "twice", "twice_1"]


def test_the_first_calls_other_arguments_stand(export, rng):
    class Scaled(kerasish.Model):
        def call(self, x, factor=1.0, offset=None):
            return x * factor + offset

    model, x, offset = Scaled(), floats(rng, 2, 4, 3), floats(rng, 2, 4, 3)
    model(x, factor=3.0, offset=offset)
    exported = export(model)
    assert list(exported.inputs) == ["input", "input_1"]
    assert_close(exported([x, offset]), [3 * x + offset])


def test_slices_and_windows_of_a_free_length_hold_when_it_is_short(export, rng):
    def function(x):
        pooled = ops.average_pool(x, 3, 2, "same")
        return ops.concatenate([x[:, :5] * 2, x[:, -3:], x[:, ::2], pooled], 1)

    export(wrapping(function, (None, 2)), *(floats(rng, 2, n, 2) for n in (1, 2, 4, 7, 40)))


def test_random_draws_are_made_at_each_run(export):
    def sampled(x):
        noise = kerasish.random.normal(ops.shape(x), 3.0, 2.0)
        return ops.stack([noise, kerasish.random.dropout(x, 0.2)], 1)

    exported, ones = export(wrapping(sampled)), np.ones((4000, 3), "float32")
    (first,), (second,) = exported(ones), exported(ones)
    assert not np.array_equal(first, second)
    found = [first[:, 0].mean(), first[:, 0].std(), first[:, 1].mean(), first[:, 1].max()]
    assert np.allclose(found, [3, 2, 1, 1.25], atol=0.12)


REFUSED = {
    "strings": lambda: kerasish.Sequential(
        [Input((1,), dtype="string"), layers.StringLookup(vocabulary=["a"])]
    ),
    "lookup tables": lambda: kerasish.Sequential(
        [Input((1,), dtype="int64"), layers.IntegerLookup(vocabulary=[7])]
    ),
    "stateful": lambda: kerasish.Sequential([Input((4, 3), 2), layers.GRU(2, stateful=True)]),
    "ops.cond": lambda: wrapping(lambda x: x if ops.sum(x) > 0 else -x),
    "eigh": lambda: wrapping(lambda x: ops.linalg.eigh(x)[0], (3, 3)),
    "bfloat16": lambda: kerasish.Sequential([Input((3,)), layers.Dense(2, dtype="mixed_bfloat16")]),
    "built": Tagger,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_says_why_and_keeps_the_earlier_file(reason, tmp_path):
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises((NotImplementedError, TracingError, ValueError), match=reason) as caught:
        REFUSED[reason]().export(path, format="onnx")
    assert len(str(caught.value)) < 500
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_what_export_needs(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="folder does not exist"):
        wrapping(ops.tanh).export(tmp_path / "absent" / "model.onnx", format="onnx")
    with using_backend("numpy"), pytest.raises(RuntimeError, match="torch backend"):
        wrapping(ops.tanh).export(tmp_path / "model.onnx", format="onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"kerasish\[onnx\]"):
        wrapping(ops.tanh).export(tmp_path / "model.onnx", format="onnx")


def test_a_wrong_translation_is_noticed(tmp_path, monkeypatch):
    import torch
    from onnxscript import opset18

    from kerasish.backend.torch.onnx import _TRANSLATIONS

    monkeypatch.setitem(_TRANSLATIONS, torch.ops.aten.tanh.default, lambda self: opset18.Sin(self))
    with pytest.raises(ValueError, match="gives other results"):
        wrapping(ops.tanh).export(tmp_path / "model.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


# The others take longer. KERASISH_ALL_ONNX=1 adds them.
QUICK = "k1_bn_conv_th k2_func_lstm"


@pytest.mark.parametrize("name", (NAMES if os.environ.get("KERASISH_ALL_ONNX") else QUICK).split())
def test_published_files_convert_and_give_their_writers_outputs(name, tmp_path):
    first, *weights = map(str, paths_of(name))
    arguments = [
        "convert",
        first,
        str(tmp_path / "new.onnx"),
        *(["--weights", *weights] * len(weights)),
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?!.*ONNX)")
        assert cli.main(arguments) == 0
    exported, (inputs, expected) = Exported(tmp_path / "new.onnx"), reference(name)
    kinds = [x.type[7:-1].replace("float", "float32") for x in exported.session.get_inputs()]
    inputs = [x.astype(kind) for x, kind in zip(inputs, kinds, strict=True)]
    assert_close(exported(inputs), expected, 1e-4)
