"""The objects in `pickles.zip`. Format version 1 made them, by running this file with a folder."""

import contextlib
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch

import kerasish
from kerasish import Input, Sequential, layers, metrics, ops, optimizers, tracking

X = np.random.default_rng(0).normal(size=(8, 6, 2)).astype("float32")
Y = np.arange(8) % 2


class Own(kerasish.Model):
    def __init__(self):
        super().__init__()
        self.module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(6))
        self.parts = tracking.List([layers.GRU(2), layers.Dense(1)])
        self.scale = kerasish.Variable(1.0)

    def call(self, x):
        return self.parts[1](self.parts[0](self.module(x))) * self.scale


def graph():
    x = Input((6, 2))
    h = layers.MaxPooling1D()(layers.Conv1D(2, 2, activation="relu", kernel_regularizer="l2")(x))
    h = layers.BatchNormalization()(layers.Dense(2)(h + layers.MultiHeadAttention(1, 2)(h, h)))
    h = layers.Bidirectional(layers.LSTM(2))(layers.Dropout(0.2, seed=1)(h))
    return kerasish.Model(x, layers.Dense(1, "sigmoid")(ops.tanh(h[:, :3])))


def stack(**options):
    return Sequential([layers.Flatten(), layers.Dense(2, **options), layers.Dense(1)])


def trained(model, optimizer="adam", **options):
    model.compile(optimizer, "mse", metrics=["accuracy", metrics.MeanAbsoluteError()], **options)
    model.fit(X, Y, 4, verbose=0)
    return model


def models(folder):
    saved = trained(stack())
    saved.save_weights(folder / "m.weights.h5")
    loading, restoring, compiling = stack(), stack(), trained(stack())
    loading.load_weights(folder / "m.weights.h5")
    kerasish.Checkpoint(m=restoring).restore(kerasish.Checkpoint(m=saved).save(folder / "c"))
    compiling.compile("sgd", "mse", jit_compile=True)
    schedule = optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    return {
        "graph": trained(graph(), optimizers.AdamW(schedule, use_ema=True)),
        "own": trained(Own(), "nadam"),
        "mixed": trained(stack(dtype="mixed_float16"), "rmsprop"),
        "loading": loading,
        "restoring": restoring,
        "given": stack(weights=saved.layers[1].get_weights()),
        "compiling": compiling,
    }


def outputs(model):
    """Its predictions, and those after more training if it is ready for that."""
    kerasish.utils.set_random_seed(0)
    found = [model.predict(X, verbose=0)]
    if model.compiled and model.optimizer.built:
        model.fit(X, Y, 4, verbose=0, shuffle=False)
        found.append(model.predict(X, verbose=0))
    return found


def write(target):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = models(Path())
        found["module"] = trained(stack()).as_torch_module()
        found["module"](torch.tensor(X))
        found["history"], found["tensor"] = found["graph"].history, ops.ones(2)
        pickles = {name: pickle.dumps(x) for name, x in found.items()}
    expected = {k: outputs(x) for k, x in found.items() if isinstance(x, kerasish.Model)}
    with zipfile.ZipFile(Path(target, "pickles.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (pickles | {"expected": pickle.dumps(expected)}).items():
            archive.writestr(name, data)


if __name__ == "__main__":
    from tests.formats.version_1 import objects  # So that the pickles name this module.

    objects.write(sys.argv[1])
