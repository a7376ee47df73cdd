"""Padding, wherever it is, changes no result, loss, metric or gradient."""

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from tests.support import assert_close, floats, randomize_weights, to_array

STEPS, WIDTH = 3, 4


def lstm(**options):
    return layers.LSTM(WIDTH, return_sequences=True, **options)


def transformer_block(x):
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x)]))
    return layers.Add()([x, layers.Dense(WIDTH, "relu")(x)])


def decoder(x):
    encoded, *states = lstm(return_state=True)(x)
    y = lstm()(x, initial_state=states)
    return layers.Concatenate()([y, layers.AdditiveAttention()([y, encoded])])


class Block(layers.Layer):
    """A user's layer, whose inner layers see the mask without being handed it."""

    def __init__(self):
        super().__init__()
        self.recurrent, self.attention = lstm(), layers.MultiHeadAttention(2, 2)

    def call(self, x):
        return self.attention(self.recurrent(x), x)


# From a masked sequence to a sequence in the same order.
BODIES = {
    "simple": lambda x: layers.SimpleRNN(WIDTH, "relu", return_sequences=True)(x),
    "lstm": lambda x: lstm()(lstm(use_cudnn=False)(x)),
    "gru": lambda x: layers.GRU(WIDTH, return_sequences=True)(layers.Dropout(0.0)(x)),
    "twice backwards": lambda x: lstm(go_backwards=True)(lstm(go_backwards=True)(x)),
    "stacked": lambda x: layers.RNN([layers.GRUCell(2), layers.LSTMCell(3)], True)(x),
    "both ways": lambda x: layers.Bidirectional(lstm())(x),
    "both ways apart": lambda x: layers.Multiply()(list(layers.Bidirectional(lstm(), None)(x))),
    "distributed": lambda x: layers.TimeDistributed(layers.Dense(3))(x),
    "distributed model": lambda x: layers.TimeDistributed(
        kerasish.Sequential([layers.Reshape((2, 2)), layers.Dense(2), layers.Flatten()])
    )(x),
    "batch statistics": lambda x: layers.TimeDistributed(layers.BatchNormalization())(x),
    "attention": lambda x: layers.Attention(use_scale=True)([x, x], use_causal_mask=True),
    "scores": lambda x: layers.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True)[0],
    "groups": lambda x: layers.GroupQueryAttention(2, 4, 2)(x, x, use_causal_mask=True),
    "transformer": transformer_block,
    "decoder": decoder,
    "user's": lambda x: Block()(x),
}
# From a masked sequence to a vector.
SUMMARIES = {
    "mean": lambda x: layers.GlobalAveragePooling1D()(x),
    "max": lambda x: layers.GlobalMaxPooling1D()(x),
    "last": lambda x: layers.LSTM(2)(x),
    "first": lambda x: layers.GRU(2, go_backwards=True)(x),
    "memory": lambda x: layers.LSTM(2, return_state=True)(x)[2],
    "both ends": lambda x: layers.Bidirectional(layers.GRU(2))(x),
    "backwards mean": lambda x: layers.GlobalAveragePooling1D()(lstm(go_backwards=True)(x)),
}


def source(kind, rng):
    """An input, the masked sequence that it gives, and data that has no padding."""
    if kind == "ids":
        inputs = kerasish.Input((None,), dtype="int32")
        ids = rng.integers(1, 9, (4, STEPS))
        return inputs, layers.Embedding(9, WIDTH, mask_zero=True)(inputs), ids
    inputs = kerasish.Input((None, WIDTH))
    return inputs, layers.Masking()(inputs), floats(rng, 4, STEPS, WIDTH)


def padded(x, filler=0):
    """Rows padded on the right, on the left, on both sides, and between their steps."""
    result = np.full((4, 2 * STEPS, *x.shape[2:]), filler, x.dtype)
    for row, places in enumerate([(0, 1, 2), (3, 4, 5), (1, 2, 3), (0, 2, 5)]):
        result[row, places] = x[row]
    return result


def logs_and_update(model, x, y):
    """The loss, the metrics, and the weights after a step that subtracts the gradient."""
    before = model.get_weights()
    model.compile(
        kerasish.optimizers.SGD(1.0), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    logs = model.train_on_batch(x, y)
    after = model.get_weights()
    model.set_weights(before)
    assert any(np.abs(a - b).max() > 1e-4 for a, b in zip(before, after, strict=True))
    return logs, after


@pytest.mark.parametrize("kind", ["ids", "values"])
@pytest.mark.parametrize("body", BODIES)
def test_padding_changes_nothing_in_a_tagger(body, kind, rng):
    inputs, masked, x = source(kind, rng)
    model = kerasish.Model(inputs, layers.Dense(3, "softmax")(BODIES[body](masked)))
    randomize_weights(model, rng)
    real, labels = padded(np.ones((4, STEPS), bool)), rng.integers(0, 3, (4, STEPS))
    assert_close(model.predict_on_batch(padded(x))[real], model.predict_on_batch(x).reshape(-1, 3))
    expected = logs_and_update(model, x, labels)
    assert_close(logs_and_update(model, padded(x), padded(labels, 2)), expected, 1e-4)


@pytest.mark.parametrize("summary", SUMMARIES)
def test_padding_changes_nothing_in_a_classifier(summary, rng, backend):
    inputs, masked, x = source("ids", rng)
    model = kerasish.Model(inputs, layers.Dense(3, "softmax")(SUMMARIES[summary](masked)))
    randomize_weights(model, rng)
    assert_close(model.predict_on_batch(padded(x)), model.predict_on_batch(x))
    if backend == "torch":
        labels = rng.integers(0, 3, 4)
        expected = logs_and_update(model, x, labels)
        assert_close(logs_and_update(model, padded(x), labels), expected, 1e-4)


@pytest.mark.parametrize("body", BODIES)
def test_a_row_of_nothing_but_padding_stays_finite(body, rng):
    inputs, masked, x = source("ids", rng)
    model = kerasish.Model(inputs, layers.Dense(3, "softmax")(BODIES[body](masked)))
    labels = rng.integers(0, 3, (4, STEPS))
    expected = logs_and_update(model, x[1:], labels[1:])
    x[0] = 0
    assert_close(logs_and_update(model, x, labels), expected, 1e-4)


def test_words_in_sentences_in_documents(rng):
    inputs = kerasish.Input((None, None), dtype="int32")
    words = layers.TimeDistributed(layers.Embedding(9, 3, mask_zero=True))(inputs)
    model = kerasish.Model(inputs, layers.LSTM(2)(layers.TimeDistributed(layers.GRU(3))(words)))
    x = rng.integers(1, 9, (2, 3, 4))
    assert_close(model(np.pad(x, [(0, 0), (1, 2), (0, 3)])), model(x))


def test_padded_frames_are_skipped(rng):
    each_frame = layers.TimeDistributed(layers.Conv2D(2, 2))
    model = kerasish.Sequential([layers.Masking(), each_frame, layers.ConvLSTM2D(2, 2)])
    x = floats(rng, 4, STEPS, 3, 3, 2)
    assert_close(model(padded(x)), model(x))


@pytest.mark.parametrize("use_cudnn", ["auto", False])
def test_a_mask_given_as_an_argument_goes_on_and_hides_nan(use_cudnn, rng):
    x, real = floats(rng, 4, STEPS, WIDTH), padded(np.ones((4, STEPS), bool))
    layer, pool, results = lstm(use_cudnn=use_cudnn), layers.GlobalAveragePooling1D(), []
    for inputs, mask in (x, None), (padded(x, np.nan), real):
        with kerasish.GradientTape() as tape:
            y = pool(layer(inputs, mask=mask))
        results.append((y, tape.gradient(y, layer.weights)))
    assert_close(*results)


def test_masked_steps_repeat_the_last_output_or_give_zeros(rng):
    x, mask = floats(rng, 1, 4, 2), np.array([[False, True, False, True]])
    repeating, zeroing = lstm(), lstm(zero_output_for_mask=True)
    a, b = to_array(repeating(x[:, 1::2]))[0]
    zeroing.build(x.shape)
    zeroing.set_weights(repeating.get_weights())
    assert_close(repeating(x, mask=mask)[0], np.stack([0 * a, a, a, b]))
    assert_close(zeroing(x, mask=mask)[0], np.stack([0 * a, a, 0 * a, b]))


def test_a_padded_model_trains_as_in_keras(keras, rng):
    x, labels = padded(rng.integers(1, 9, (4, STEPS))), rng.integers(0, 3, (4, 2 * STEPS))
    models = []
    for library in kerasish, keras:
        kinds, inputs = library.layers, library.Input((None,), dtype="int32")
        y = kinds.Embedding(9, 4, mask_zero=True)(inputs)
        recurrent = kinds.Bidirectional(kinds.LSTM(2, return_sequences=True))
        recurrent.supports_masking = True  # Keras 3.16 would drop the mask here.
        y = recurrent(y)
        y = kinds.MultiHeadAttention(2, 2)(y, y)
        models.append(library.Model(inputs, kinds.Dense(3, "softmax")(y)))
        models[-1].compile(library.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    randomize_weights(models[0], rng)
    models[1].set_weights(models[0].get_weights())
    assert_close(*(model.train_on_batch(x, labels) for model in models), 1e-4)
    assert_close(*([to_array(w) for w in model.weights] for model in models), 1e-4)


def test_a_layer_that_loses_the_mask_says_so(rng):
    model = kerasish.Sequential([layers.Masking(), layers.Conv1D(2, 2)])
    with pytest.warns(UserWarning, match="Conv1D .* does not support masking"):
        model(ops.ones((2, 3, 4)))
