"""Small jobs of each kind that a device runs in its own way. Each gives a model and its data."""

import os

import numpy as np
import pytest
import torch
from torch import nn

import kerasish
from kerasish import Input, Sequential, layers
from tests.support import floats
from tests.training.steps_to_compare import data, network, state_of

SPARSE = "sparse_categorical_crossentropy"
ROWS, BATCH = 20, 4
GPU = next((kind for kind in ("cuda", "mps") if torch.get_device_module(kind).is_available()), None)
IS_SIMULATED = os.environ.get("KERASISH_TEST_DEVICE") == "simulated"
# A real device is rare, and gets every test.
IS_LONG = os.environ.get("KERASISH_LONG_TESTS") == "1" or bool(GPU and not IS_SIMULATED)
long = pytest.mark.skipif(not IS_LONG, reason="set KERASISH_LONG_TESTS=1")


def some(cases, step):
    """Every `step`th of them, unless the run is a long one."""
    return [*cases][:: 1 if IS_LONG else step]


def compiled(model, optimizer="adam", **options):
    model.compile(optimizer, SPARSE, metrics=["accuracy"], **options)
    return model


def dense(optimizer="adam", dropout=0.0, **options):
    """Each device draws in its own way, so by default nothing is dropped."""
    model = network()
    model.layers[2].rate = dropout
    return compiled(model, optimizer, **options), *data(ROWS)


def _classifier(x, *parts):
    model = Sequential([Input(x.shape[1:], dtype=x.dtype.name), *parts, layers.Dense(3, "softmax")])
    return compiled(model, "sgd"), x, data(ROWS)[1]


def small(**options):
    model, x, y = _classifier(data(ROWS)[0], layers.Dropout(0.5))
    return compiled(model, **options), x, y


def _inputs(*shape):
    return floats(np.random.default_rng(0), ROWS, *shape)


def _tokens():
    return np.random.default_rng(0).integers(0, 5, (ROWS, 3))


def convolutional():
    parts = layers.Conv2D(2, 2, activation="relu"), layers.MaxPooling2D(), layers.Flatten()
    return _classifier(_inputs(5, 5, 1), *parts)


def recurrent():
    both_ways = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    return _classifier(_tokens(), layers.Embedding(5, 2, mask_zero=True), both_ways, layers.LSTM(2))


def attending():
    x = layers.Embedding(5, 4)(tokens := Input((3,), dtype="int32"))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    y = layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x))
    return compiled(kerasish.Model(tokens, y), "sgd"), _tokens(), data(ROWS)[1]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(2, 2, 2, batch_first=True), nn.BatchNorm1d(2)

    def forward(self, x):
        return self.norm(self.lstm(x)[0][:, -1])


def with_torch_modules():
    return _classifier(_inputs(3, 2), layers.TorchModuleWrapper(Reader()))


class Taped(kerasish.Model):
    def train_step(self, batch):
        x, y = batch
        with kerasish.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred)
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {**self.compute_metrics(x, y, y_pred), "loss": loss}


class Backward(kerasish.Model):
    def train_step(self, batch):
        x, y = batch
        self.zero_grad()
        loss = self.compute_loss(x, y, self(x, training=True))
        loss.backward()
        self.optimizer.apply([v.value.grad for v in self.trainable_weights], self.trainable_weights)
        return {"loss": loss}


def own_step(kind=Taped):
    model, x, y = dense()
    return compiled(kind(model.inputs[0], model.outputs[0])), x, y


def own_backward():
    return own_step(Backward)


def scaled_loss():
    kerasish.mixed_precision.set_global_policy("mixed_float16")
    try:
        return dense(kerasish.optimizers.SGD(0.01))
    finally:
        kerasish.mixed_precision.set_global_policy("float32")


JOBS = dense, convolutional, recurrent, attending, with_torch_modules, own_step, own_backward


def fitted(model, x, y, epochs=2, **options):
    history = model.fit(x, y, BATCH, epochs, 0, **options).history
    return history, state_of(model)
