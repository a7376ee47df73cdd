import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, ops
from kerasish.backend.selection import kernels
from tests.support import assert_close, floats, randomize_weights, to_array


def reference(query, key, value, bias=0.0, mask=True, scale=None, is_causal=False, cap=None):
    key, value = (np.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) * (scale or query.shape[-1] ** -0.5) + bias
    scores = cap * np.tanh(scores / cap) if cap else scores
    weights = np.exp(scores) * mask * (np.tri(*scores.shape[2:]) if is_causal else 1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    return np.einsum("bhqk,bkhd->bqhd", weights, value)


@pytest.mark.parametrize("groups", [4, 2, 1])
@pytest.mark.parametrize("flash_attention", [None, False])
def test_the_op_equals_the_formula(groups, flash_attention, rng, backend):
    tensors = floats(rng, 2, 3, 4, 6), floats(rng, 2, 5, groups, 6), floats(rng, 2, 5, groups, 6)
    mask = rng.random((2, 1, 3, 5)) < 0.5
    mask[0, 0, 1] = False
    for options in (
        {},
        {"is_causal": True, "scale": 0.3},
        {"mask": mask},
        {"mask": mask[1, 0], "is_causal": True},
        {"mask": mask, "bias": floats(rng, 4, 3, 5)},
    ):
        result = ops.dot_product_attention(*tensors, flash_attention=flash_attention, **options)
        assert_close(result, reference(*tensors, **options))
    capped = ops.dot_product_attention(*tensors, attn_logits_soft_cap=0.5)
    assert_close(capped, reference(*tensors, cap=0.5))


def test_the_op_takes_symbols():
    query, key = kerasish.Input((None, 4, 6)), kerasish.Input((5, 2, 6))
    assert ops.dot_product_attention(query, key, key).shape == (None, None, 4, 6)


CALLS = {
    "heads": (lambda: layers.MultiHeadAttention(2, 4), lambda f, q, v, **k: f(q, v, **k)),
    "groups": (lambda: layers.GroupQueryAttention(4, 4, 2), lambda f, q, v, **k: f(q, v, **k)),
    "dot": (lambda: layers.Attention(use_scale=True), lambda f, q, v, **k: f([q, v], **k)),
}


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_flash_attention_is_taken_and_equals_plain_products(kind, causal, padded, rng, monkeypatch):
    make, call = CALLS[kind]
    layer, arrays = make(), [floats(rng, 3, 4, 6), floats(rng, 3, 5, 6)]
    arrays[0][0, 2:] = arrays[1][1, :2] = arrays[1][2] = 0

    def run():
        inputs = [ops.convert_to_tensor(x) for x in arrays]
        with kerasish.GradientTape() as tape:
            tape.watch(inputs)
            y = call(
                layer, *map(layers.Masking(), inputs) if padded else inputs, use_causal_mask=causal
            )
            total = ops.sum(ops.sin(y))
        return y, tape.gradient(total, [*inputs, *layer.weights])

    with kerasish.device("cpu"):
        run()
        randomize_weights(layer, rng)
        with torch.profiler.profile(acc_events=True) as profile:
            fused = run()
        names = {event.name for event in profile.events()}
        assert "aten::_scaled_dot_product_flash_attention_for_cpu_backward" in names
        monkeypatch.setattr(kernels, "fused_attention", lambda *arguments: None)
        assert_close(fused, run(), 1e-4)


def test_second_derivatives_equal_finite_differences(rng):
    layer, x = layers.MultiHeadAttention(2, 2, dtype="float64"), rng.standard_normal((2, 3, 2))

    def penalty():
        inputs = ops.convert_to_tensor(x, "float64")
        with kerasish.GradientTape() as tape:
            tape.watch(inputs)
            y = layer(inputs, inputs)
        return ops.sum(tape.gradient(y, inputs) ** 2)

    layer.build(x.shape, x.shape)
    kernel = layer.query_dense.kernel
    direction = rng.standard_normal(kernel.shape)
    with kerasish.GradientTape() as outer:
        value = penalty()
    slope = (to_array(outer.gradient(value, kernel)) * direction).sum()
    kernel.assign_add(1e-6 * direction)
    assert slope == pytest.approx(float(to_array(penalty()) - to_array(value)) / 1e-6, rel=1e-3)


@pytest.mark.parametrize("scores", [False, True])
def test_dropout_drops_attention_weights_reproducibly(scores):
    query, value = np.zeros((4, 25, 8), "float32"), np.tile(np.eye(8, dtype="float32"), (4, 1, 1))

    def run(layer, training):
        result = layer([query, value], training=training, return_attention_scores=scores)
        return to_array(result[0] if scores else result)

    layer = layers.Attention(dropout=0.5, seed=1)
    assert_close(run(layer, False), np.full((4, 25, 8), 1 / 8))
    dropped = run(layer, True)
    assert np.unique(dropped).tolist() == [0, 0.25]
    assert 0.4 < (dropped > 0).mean() < 0.6
    assert not np.array_equal(run(layer, True), dropped)
    assert_close(run(layers.Attention(dropout=0.5, seed=1), True), dropped)


def test_multi_head_scores_come_before_dropout(rng):
    layer, x = layers.MultiHeadAttention(2, 3, dropout=0.5), floats(rng, 2, 4, 5)
    calm, noisy = (layer(x, x, return_attention_scores=True, training=t) for t in (False, True))
    assert_close(noisy[1], calm[1])
    assert np.abs(to_array(noisy[0] - calm[0])).max() > 0.01


@pytest.mark.parametrize("axes", [None, 1, -2, (1, 2)])
def test_scores_and_masks_over_several_axes_equal_keras(axes, keras, rng):
    x, results = floats(rng, 2, 3, 4, 5), []
    shape = {1: (2, 4, 3, 3), -2: (2, 3, 4, 4)}.get(axes, (2, 3, 4, 3, 4))
    mask = rng.random(shape) < 0.7
    ours, theirs = (
        lib.layers.MultiHeadAttention(2, 3, attention_axes=axes) for lib in (kerasish, keras)
    )
    symbol = kerasish.Input(x.shape[1:])
    static = ours(symbol, symbol, return_attention_scores=True)[1].shape
    theirs.build(x.shape, x.shape)
    theirs.set_weights(ours.get_weights())
    results = [f(x, x, attention_mask=mask, return_attention_scores=True) for f in (ours, theirs)]
    assert_close(*results)
    assert static[1:] == results[1][1].shape[1:]


def test_first_weights_have_keras_spread(keras):
    spreads = []
    for library in kerasish, keras:
        layer = library.layers.MultiHeadAttention(4, 16)
        layer.build((None, 3, 96), (None, 3, 96))
        spreads.append([to_array(w).std() for w in layer.weights])
    assert spreads[0] == pytest.approx(spreads[1], rel=0.05)


X = np.ones((2, 3, 4), "float32")


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.MultiHeadAttention(0, 2), "num_heads=0"),
        (lambda: layers.GroupQueryAttention(2, 3, 2), "a multiple of num_key_value_heads"),
        (lambda: layers.MultiHeadAttention(1, 2, dropout=0.1, flash_attention=True), "dropout"),
        (lambda: layers.MultiHeadAttention(1, 2)(X), r"layer\(x, x\)"),
        (lambda: layers.MultiHeadAttention(1, 2)(X, X, X[:, :2]), "as many keys as values"),
        (lambda: layers.MultiHeadAttention(1, 2, attention_axes=2)(X, X), "attention_axes"),
        (
            lambda: layers.MultiHeadAttention(1, 2)(X, X, attention_mask=X[..., 0]),
            r"mask\[:, None, :\]",
        ),
        (lambda: layers.MultiHeadAttention(1, 2)(X, X, value_mask=X[:, 0]), "a value mask"),
        (lambda: layers.MultiHeadAttention(1, 2)(X, X[[0, 1, 1]]), "one batch size"),
        (lambda: layers.Attention()(X), r"\[x, x\]"),
        (lambda: layers.AdditiveAttention()([X, X[..., :2]]), "the query's last axis"),
        (lambda: ops.dot_product_attention(X, X, X), "batch, steps, heads, size"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_attention_without_an_axis_of_steps_warns():
    with pytest.warns(UserWarning, match=r"attend to one another.*x\[:, None\]"):
        layers.Attention()([X[:, 0], X[:, 0]])
