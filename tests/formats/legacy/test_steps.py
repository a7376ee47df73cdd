"""Each step that upgrades an old config, on a config in the words of the Keras that wrote it."""

import json

import numpy as np
import pytest

import kerasish
from kerasish import layers
from kerasish.formats.legacy import upgrade_config
from kerasish.formats.legacy.activations import OLD_HARD_SIGMOID
from kerasish.graph import tags
from kerasish.models import model_from_json
from tests.support import assert_close, floats


def layer(class_name, name="it", **config):
    return {"class_name": class_name, "config": {"name": name, "trainable": True, **config}}


def stack(*layers, version="1.2.2", **more):
    return {"class_name": "Sequential", "config": list(layers), "keras_version": version, **more}


def graph(shapes, *layers, version="2.4.0"):
    inputs = [layer("InputLayer", f"x{i}", batch_input_shape=s) for i, s in enumerate(shapes)]
    entries = [entry | {"inbound_nodes": []} for entry in inputs]
    entries += [entry | {"inbound_nodes": nodes} for entry, nodes in layers]
    config = {
        "name": "model",
        "layers": [entry | {"name": entry["config"]["name"]} for entry in entries],
        "input_layers": [[entry["config"]["name"], 0, 0] for entry in inputs],
        "output_layers": [[entries[-1]["config"]["name"], 0, 0]],
    }
    return {"class_name": "Model", "config": config, "keras_version": version}


def made(config, **options):
    return model_from_json(json.dumps(config), **options)


KERAS_1 = [
    (
        layer("Dense", output_dim=3, input_dim=2, bias=False),
        "Dense",
        {"units": 3, "use_bias": False},
    ),
    (layer("TimeDistributedDense", output_dim=3, input_length=None), "Dense", {"units": 3}),
    (layer("Dropout", p=0.25), "Dropout", {"rate": 0.25}),
    (layer("GaussianNoise", sigma=0.5), "GaussianNoise", {"stddev": 0.5}),
    (layer("UpSampling1D", length=3), "UpSampling1D", {"size": 3}),
    (layer("ZeroPadding2D", padding=[1, 2, 3, 4]), "ZeroPadding2D", {"padding": [[1, 2], [3, 4]]}),
    (layer("ZeroPadding1D", padding={"left_pad": 2}), "ZeroPadding1D", {"padding": [2, 0]}),
    (
        layer("MaxPooling1D", pool_length=3, stride=2),
        "MaxPooling1D",
        {"pool_size": 3, "strides": 2},
    ),
    (layer("PReLU", init="zero"), "PReLU", {"alpha_initializer": "zeros"}),
    (
        layer("AtrousConvolution2D", nb_filter=2, nb_row=3, nb_col=1, atrous_rate=[2, 1]),
        "Conv2D",
        {"filters": 2, "kernel_size": [3, 1], "dilation_rate": [2, 1]},
    ),
    (
        layer(
            "Convolution3D",
            nb_filter=2,
            kernel_dim1=1,
            kernel_dim2=2,
            kernel_dim3=3,
            dim_ordering="th",
        ),
        "Conv3D",
        {"kernel_size": [1, 2, 3], "data_format": "channels_first"},
    ),
    (
        layer(
            "GRU", output_dim=2, inner_activation="hard_sigmoid", dropout_U=0.5, consume_less="mem"
        ),
        "GRU",
        {"recurrent_activation": OLD_HARD_SIGMOID, "reset_after": False, "recurrent_dropout": 0.5},
    ),
]
KERAS_2 = [
    (layer("CuDNNLSTM", units=2), "LSTM", {"recurrent_activation": "sigmoid"}),
    (layer("CuDNNGRU", units=2), "GRU", {"recurrent_activation": "sigmoid", "reset_after": True}),
    (layer("GRU", units=2, implementation=2, time_major=False), "GRU", {"reset_after": False}),
    (
        layer("Activation", activation="hard_sigmoid"),
        "Activation",
        {"activation": OLD_HARD_SIGMOID},
    ),
    (layer("ReLU", max_value={"type": "ndarray", "value": 6.0}), "ReLU", {"max_value": 6.0}),
    (layer("LeakyReLU", alpha=0.1), "LeakyReLU", {"negative_slope": 0.1}),
    (layer("BatchNormalizationV1", axis=[3], fused=True), "BatchNormalization", {"axis": 3}),
    (
        layer("DepthwiseConv2D", kernel_size=3, groups=1, kernel_constraint=None),
        "DepthwiseConv2D",
        {},
    ),
    (layer("Embedding", input_dim=3, output_dim=2, dtype="int32", input_length=4), "Embedding", {}),
    (layer("Flatten"), "Flatten", {"data_format": "channels_last"}),
]


@pytest.mark.parametrize("old, class_name, expected", KERAS_1 + KERAS_2)
@pytest.mark.parametrize("states_version", [True, False])
def test_a_layer_gets_todays_words(old, class_name, expected, states_version):
    version = "1.2.2" if any(old is case[0] for case in KERAS_1) else "2.1.5"
    config, before = stack(old, version=states_version and version), json.dumps(old)
    (new,) = upgrade_config(config)["config"]["layers"]
    assert new["class_name"] == class_name
    assert expected.items() <= new["config"].items()
    assert kerasish.layers.deserialize(new).dtype == "float32"
    assert json.dumps(old) == before


def test_todays_config_passes_through():
    gru = kerasish.layers.GRU(2, recurrent_activation="hard_sigmoid")
    for first in [], [kerasish.Input((3, 2))]:
        config = json.loads(kerasish.Sequential([*first, gru]).to_json())
        assert upgrade_config(config) == config


def test_regularizers_constraints_and_unknown_initializers():
    penalty = {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.5}
    options = {"W_regularizer": penalty, "W_constraint": {"name": "MaxNorm", "m": 3, "axis": 0}}
    model = made(
        stack(layer("Dense", output_dim=1, init="my_init", batch_input_shape=[None, 2], **options))
    )
    model.set_weights([np.ones((2, 1)), np.zeros(1)])
    assert float(model.layers[0].kernel.regularizer(model.layers[0].kernel)) == 1.0
    assert model.layers[0].kernel_constraint.max_value == 3


def test_a_layer_without_an_ordering_takes_the_models():
    pool = layer("MaxPooling2D", "pool", pool_size=[1, 1], dim_ordering="th")
    model = made(
        stack(layer("ZeroPadding2D", padding=[1, 1], batch_input_shape=[None, 1, 2, 2]), pool)
    )
    assert model.output_shape == (None, 1, 4, 4)


def cosine(a, b):
    return ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))[:, None, None]


MERGES = {
    "sum": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "ave": lambda a, b: (a + b) / 2,
    "concat": lambda a, b: np.hstack([a, b]),
    "dot": lambda a, b: (a * b).sum(1, keepdims=True),
    "cos": cosine,
}


@pytest.mark.parametrize("mode", MERGES)
@pytest.mark.parametrize("in_a_stack", [True, False])
def test_merge(mode, in_a_stack, rng):
    merge = layer("Merge", mode=mode, mode_type="raw", concat_axis=-1, dot_axes=[1, 1])
    config = graph([[None, 3]] * 2, (merge, [[["x0", 0, 0], ["x1", 0, 0]]]), version="1.2.2")
    if in_a_stack:
        firsts = (
            layer("Activation", n, activation="linear", batch_input_shape=[None, 3]) for n in "ab"
        )
        merge["config"]["layers"] = [stack(first) for first in firsts]
        config = stack(merge, layer("Dropout", "last", p=0.5))
    a, b = floats(rng, 2, 4, 3)
    assert_close(made(config).predict_on_batch([a, b]), MERGES[mode](a, b))


def test_a_branch_of_a_merge_may_be_a_graph(rng):
    product = layer("Merge", "product", mode="mul"), [[["x0", 0, 0], ["x1", 0, 0]]]
    plain = stack(layer("Activation", "a", activation="tanh", batch_input_shape=[None, 3]))
    config = stack(layer("Merge", mode="sum", layers=[graph([[None, 3]] * 2, product), plain]))
    a, b, c = floats(rng, 3, 4, 3)
    assert_close(made(config).predict_on_batch([a, b, c]), a * b + np.tanh(c))


def test_bytecode_is_dropped_and_the_function_asked_for():
    old = layer("Lambda", function=["4wEAAAA=", None, None], function_type="lambda")
    old["config"] |= {
        "output_shape": "4wE=",
        "output_shape_type": "lambda",
        "batch_input_shape": [None, 1],
    }
    assert "4wE" not in json.dumps(upgrade_config(stack(old)))
    with pytest.raises(ValueError, match="custom_objects={'it': function}"):
        made(stack(old))
    assert_close(made(stack(old), custom_objects={"it": lambda x: x + 1})(np.ones((1, 1))), [[2.0]])


def test_a_users_class_keeps_its_name_and_its_keys():
    class Attention(kerasish.Layer):
        def __init__(self, bias, **kwargs):
            super().__init__(**kwargs)
            self.offset = bias

        def call(self, x):
            return x + self.offset

    inner = layer("Attention", "inner", bias=2)
    config = stack(layer("TimeDistributed", layer=inner, batch_input_shape=[None, 1, 1]))
    model = made(config, custom_objects={"Attention": Attention})
    assert_close(model(np.ones((1, 1, 1))), [[[3.0]]])
    with pytest.raises(ValueError, match="(?s)'One'.*'Two'"):
        made(stack(layer("One", "a"), layer("Two", "b")))


@pytest.mark.parametrize("size, stride, expected", [(2, 1, [1, 3, 5, 7]), (3, 2, [3, 9])])
def test_theano_pads_in_front(size, stride, expected):
    options = {"filters": 1, "kernel_size": [size], "strides": [stride], "padding": "same"}
    conv = layer("Conv1D", use_bias=False, batch_input_shape=[None, 4, 1], **options)
    model = made(stack(conv, version="2.1.3", backend="theano"))
    model.set_weights([np.ones((size, 1, 1))])
    assert_close(model(np.arange(1.0, 5).reshape(1, 4, 1))[0, :, 0], expected)


@pytest.mark.parametrize("kind, expected", [("Max", [-1, -2]), ("Average", [-1, -2.5])])
def test_theano_pools_from_before_the_edge(kind, expected):
    pool = layer(
        f"{kind}Pooling1D", pool_length=2, border_mode="same", batch_input_shape=[None, 4, 1]
    )
    model = made(stack(pool), written_by="theano")
    assert_close(model(-np.arange(1.0, 5).reshape(1, 4, 1))[0, :, 0], expected)
    with pytest.raises(ValueError, match="which backend wrote it.*written_by"):
        made(stack(pool))


@pytest.mark.parametrize("version, expected", [("2.2.4", [0, 2, 4, 4]), ("2.4.0", [0, 1, 3, 4])])
def test_bilinear_upsampling_moved_half_a_pixel(version, expected):
    options = {"size": [1, 2], "interpolation": "bilinear", "batch_input_shape": [None, 1, 2, 1]}
    model = made(stack(layer("UpSampling2D", **options), version=version))
    assert_close(model(np.array([0.0, 4]).reshape(1, 1, 2, 1))[0, 0, :, 0], expected)


def test_causal_attention_was_an_option_of_the_layer(rng):
    pair = [[["x0", 0, 0, {}], ["x0", 0, 0, {}]]]
    model, x = (
        made(graph([[None, 3, 2]], (layer("Attention", causal=True), pair))),
        floats(rng, 1, 3, 2),
    )
    assert_close(model(x)[:, 0], x[:, 0])


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_before_keras_2_10_attention_ignored_masks(rng):
    masking = layer("Masking", "m"), [[["x0", 0, 0, {}]]]
    attention = layer("MultiHeadAttention", num_heads=1, key_dim=2)
    config = graph([[None, 3, 2]], masking, (attention, [[["m", 0, 0, {"value": ["m", 0, 0]}]]]))
    model, plain = made(config | {"keras_version": "2.8.0"}), layers.MultiHeadAttention(1, 2)
    x = floats(rng, 2, 3, 2) * np.float32([1, 1, 0])[:, None]
    plain(x, x)
    plain.set_weights(model.get_weights())
    assert_close(model(x), plain(x, x))
    assert tags.mask_of(model(x)) is None


def test_an_unknown_op_is_named_and_can_be_supplied():
    config = graph([[None, 2]], (layer("TFOpLambda", function="sparse.add"), [["x0", 0, 0, {}]]))
    with pytest.raises(ValueError, match="'it' applies the TensorFlow op 'sparse.add'"):
        made(config)
    model = made(config, custom_objects={"sparse.add": lambda x: x * 2})
    assert_close(model(np.ones((1, 2))), [[2.0, 2.0]])


@pytest.mark.parametrize(
    "config, message",
    [
        (stack(layer("BatchNormalization", mode=2)), "mode=2"),
        (stack(layer("Merge", mode="other")), "unknown mode"),
        (stack(layer("LSTM", units=2, time_major=True), version="2.4.0"), "time_major"),
        (
            {
                "class_name": "Model",
                "config": {"layers": [{}], "output_layers": []},
                "keras_version": "2.1.0",
            },
            "damaged",
        ),
    ],
)
def test_what_cannot_be_upgraded_is_refused(config, message):
    with pytest.raises(ValueError, match=message):
        made(config)
