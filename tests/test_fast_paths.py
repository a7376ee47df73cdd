"""On generated models, training and prediction give the same with and without the fast paths."""

from collections import Counter

import numpy as np
import pytest

import kerasish
from kerasish import config, layers, optimizers
from kerasish.backend.selection import kernels
from tests.support import run_python

ROWS = 22


class Chain(kerasish.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


def generated(seed):
    """A compiled model, and the arguments of its `fit`."""
    rng = np.random.default_rng(seed)
    kerasish.utils.set_random_seed(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def activation():
        return one_of(None, "relu", "tanh", "elu", "sigmoid")

    def some(*makers):
        return [one_of(*makers)() for _ in range(rng.integers(1, 4))]

    def attention():
        x = kerasish.Input((None, 4))
        return kerasish.Model(x, x + layers.MultiHeadAttention(2, 3)(x, x))

    def recurrent():
        kind = one_of(layers.LSTM, layers.GRU, layers.SimpleRNN)
        return kind(4, return_sequences=True, dropout=one_of(0.0, 0.2))

    def normalization():
        return layers.BatchNormalization(momentum=0.6, trainable=one_of(True, False))

    kind, parts = one_of("table", "table", "image", "sequence"), []
    if kind == "table":
        x = rng.normal(size=(ROWS, 5))
    elif kind == "image":
        x = rng.normal(size=(ROWS, 8, 8, 2))
        for _ in range(2):
            parts += [layers.Conv2D(3, 3, padding="same", activation=activation())]
            parts += some(layers.MaxPooling2D, normalization, layers.ReLU)[:1]
        parts += [one_of(layers.Flatten, layers.GlobalMaxPooling2D)()]
    else:
        x = rng.integers(1, 9, (ROWS, 6)) * (np.arange(6) < rng.integers(1, 7, (ROWS, 1)))
        parts += [layers.Embedding(9, 4, mask_zero=one_of(True, False))]
        parts += [*some(recurrent, attention), layers.GlobalAveragePooling1D()]
    parts += some(
        lambda: layers.Dense(6, activation(), kernel_regularizer=one_of(None, None, "l2")),
        lambda: layers.Dense(4, use_bias=False),
        lambda: layers.Dropout(0.3),
        normalization,
    )
    units, last, loss, y = one_of(
        (1, None, "mse", rng.normal(size=ROWS)),
        (1, "sigmoid", "binary_crossentropy", rng.integers(0, 2, ROWS)),
        (3, "softmax", "sparse_categorical_crossentropy", rng.integers(0, 3, ROWS)),
    )
    parts.append(layers.Dense(units, last))
    start = kerasish.Input(x.shape[1:], dtype="int32" if kind == "sequence" else None)
    model = one_of(Chain, kerasish.Sequential, lambda p: kerasish.Sequential([start, *p]))(parts)
    options = one_of({}, {}, {"weight_decay": 0.1}, {"clipnorm": 0.5}, {"use_ema": True})
    # A large epsilon keeps rounding in a gradient that is 0 from being magnified.
    optimizer = one_of(
        lambda: optimizers.Adam(0.01, epsilon=0.01, amsgrad=one_of(True, False), **options),
        lambda: optimizers.RMSprop(0.01, epsilon=0.01, **options),
        lambda: optimizers.SGD(0.02, momentum=one_of(0.0, 0.9), **options),
    )()
    model.compile(optimizer, loss, metrics=["mae" if units == 1 else loss])
    weights = one_of(None, None, rng.random(ROWS))
    return model, {"x": x, "y": y, "sample_weight": weights, "batch_size": one_of(6, 11)}


def results(seed, is_fast):
    before = config.fast_paths()
    config.set_fast_paths(is_fast)
    try:
        model, data = generated(seed)
        history = model.fit(**data, epochs=2, verbose=0).history
        return [
            *history.values(),
            model.evaluate(**data, verbose=0),
            model.predict(data["x"], verbose=0),
            model.predict(data["x"][:1], verbose=0),
            *model.get_weights(),
        ]
    finally:
        config.set_fast_paths(before)


@pytest.mark.parametrize("seed", range(60))
def test_they_change_no_result(seed):
    for fast, plain in zip(results(seed, True), results(seed, False), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=2e-4, atol=2e-5)


def test_the_switch_turns_them_off_and_the_generated_models_take_them(monkeypatch):
    names = "fused_recurrence", "fused_attention", "loss_slope", "on_one_core", "relu_in_place"
    names += ("stepped_recurrence",)
    calls = Counter()
    for name in names:
        kernel = getattr(kernels, name)
        monkeypatch.setattr(kernels, name, lambda *a, n=name, k=kernel: calls.update([n]) or k(*a))
    for seed in range(14):
        results(seed, False)
    assert not calls
    for seed in range(60):
        if len(calls) < len(names):
            results(seed, True)
    assert set(calls) == set(names)


def test_the_environment_sets_the_switch():
    code = "import kerasish; print(kerasish.config.fast_paths())"
    assert run_python(code, KERASISH_FAST_PATHS="0").stdout.strip() == "False"
