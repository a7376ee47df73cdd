"""A rewritten plan gives the plain plan's outputs, gradients and statistics, on random models."""

import numpy as np
import pytest

import kerasish
from kerasish import activations, layers, ops
from kerasish.backend.selection import kernels
from kerasish.models import rewrites
from tests.support import assert_close, floats, randomize_weights


def pick(rng, *options):
    return options[rng.integers(len(options))]


def image_block(rng, x, first):
    data_format = "channels_first" if first else "channels_last"
    activation = pick(rng, None, None, None, "relu", "tanh", "elu", "gelu", "sigmoid")
    options = {"activation": activation, "use_bias": pick(rng, True, False), "padding": "same"}
    conv = pick(
        rng,
        lambda: layers.Conv2D(4, 3, groups=pick(rng, 1, 2), data_format=data_format, **options),
        lambda: layers.DepthwiseConv2D(
            2, 1, depth_multiplier=2, data_format=data_format, **options
        ),
        lambda: layers.SeparableConv2D(4, 2, data_format=data_format, **options),
    )()
    x = side = conv(x)
    if rng.random() < 0.6:
        scale, center = rng.random(2) < 0.7
        axis = pick(rng, *[1 if first else -1] * 3, 2)
        x = layers.BatchNormalization(axis, scale=bool(scale), center=bool(center))(x)
    if rng.random() < 0.5:
        relu = layers.ReLU(pick(rng, None, 0.5), pick(rng, 0.0, 0.1), pick(rng, 0.0, 0.3))
        x = pick(rng, relu, layers.Activation("relu"), layers.Activation("silu"))(x)
    pool = pick(rng, layers.MaxPooling2D, layers.MaxPooling2D, layers.AveragePooling2D)
    return pool(2, padding=pick(rng, "same", "valid"), data_format=data_format)(x), side


def image_model(rng):
    first = rng.random() < 0.3
    image = kerasish.Input((2, 9, 9) if first else (9, 9, 2))
    x, side = image_block(rng, image_block(rng, image, first)[0], first)
    x = layers.BatchNormalization()(layers.Dense(3)(layers.Flatten()(x)))
    return kerasish.Model(image, [x, side] if rng.random() < 0.3 else x)


def sequence_model(rng):
    steps = kerasish.Input((6, 4))
    x = layers.Masking()(steps) if rng.random() < 0.4 else steps
    other, use_bias = layers.Dense(4)(x), pick(rng, True, False)
    attention = pick(
        rng,
        lambda: layers.MultiHeadAttention(2, 3, pick(rng, None, 2), use_bias=use_bias),
        lambda: layers.MultiHeadAttention(1, 2, activity_regularizer="l2", use_gate=True),
        lambda: layers.GroupedQueryAttention(2, 4, 2, use_bias=use_bias),
    )()
    y = pick(
        rng,
        lambda: attention(x, x, use_causal_mask=True),
        lambda: attention(query=x, value=x, key=x),
        lambda: attention(other, x),
        lambda: attention(x, x, other),
    )()
    if x is steps:
        y = layers.GlobalMaxPooling1D()(layers.Conv1D(3, 2, activation="relu")(y))
    return kerasish.Model(steps, y)


def observed(model, x, training):
    before = model.get_weights()
    with kerasish.GradientTape() as tape:
        y = model(x, training=training)
        total = sum(ops.sum(ops.sin(one)) for one in (y if isinstance(y, list) else [y]))
        total = total + sum(model.losses)
    result = y, total, tape.gradient(total, model.trainable_weights), model.get_weights()
    model.set_weights(before)
    return result


def assert_same_as_plain(model, x, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rewrites, "rewritten", lambda plan: plan)
        plain = kerasish.Model(model.input, model.output)
    for training in False, True:
        assert_close(observed(model, x, training), observed(plain, x, training), 2e-4)


@pytest.mark.parametrize("make", [image_model, sequence_model])
def test_random_models_before_and_after_edits(make, monkeypatch):
    applied = set()
    for kind in rewrites.Rewrite.__subclasses__():

        def noting(self, *args, other_calls=kind.other_calls, **kwargs):
            calls = other_calls(self, *args, **kwargs)
            applied.update([type(self)] if calls else [])
            return calls

        monkeypatch.setattr(kind, "other_calls", noting)
    for seed in range(25):
        rng = np.random.default_rng(seed)
        model = make(rng)
        x = floats(rng, 5, *model.input.shape[1:])
        x[0, -2:] *= make is image_model
        for _ in range(2):
            randomize_weights(model, rng)
            assert_same_as_plain(model, x, monkeypatch)
            for layer in model.layers[1:]:
                layer.trainable = rng.random() < 0.7
                if hasattr(layer, "activation"):
                    layer.activation = pick(rng, activations.linear, activations.relu, ops.sin)
                if isinstance(layer, layers.BatchNormalization):
                    layer.epsilon = 0.3
    other = rewrites.FoldedNormalization if make is image_model else rewrites.JointProjection
    assert applied == {rewrites.PoolBeforeActivation, other}


def test_each_saves_work(monkeypatch, rng):
    steps = kerasish.Input((6, 4))
    x = layers.BatchNormalization()(layers.Dense(4)(layers.MultiHeadAttention(2, 2)(steps, steps)))
    model = kerasish.Model(steps, layers.MaxPooling1D(3)(layers.Conv1D(5, 1, activation="relu")(x)))
    products, activated, linear, unary = [], [], kernels.linear, kernels.unary
    monkeypatch.setattr(kernels, "linear", lambda *a: products.append(a) or linear(*a))
    monkeypatch.setattr(kernels, "unary", lambda f, x: activated.append(x.shape) or unary(f, x))
    monkeypatch.setattr(layers.BatchNormalization, "call", None)
    model(floats(rng, 7, 6, 4))
    assert len(products) == 3 and activated[-1] == (7, 2, 5)


def test_a_layers_own_call_and_its_checks_still_count(rng):
    conv = layers.Conv1D(2, 1, activation="relu")
    model = kerasish.Sequential([kerasish.Input((None, 3)), conv, layers.MaxPooling1D(4)])
    with pytest.raises(ValueError, match="MaxPooling1D"):
        model(floats(rng, 2, 3, 3))
    conv.call = lambda x: -ops.ones((2, 4, 2))
    assert_close(model(floats(rng, 2, 4, 3)), -np.ones((2, 1, 2)))
