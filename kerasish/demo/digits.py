"""Trains a subclassed model on handwritten digits, saves it, and loads it into a fresh one."""

import gzip
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np

from kerasish import layers, optimizers, utils
from kerasish.base import paths
from kerasish.base.types import Tensor
from kerasish.losses import SparseCategoricalCrossentropy
from kerasish.models import Model
from kerasish.tracking import Variable

_GOAL = 0.95
_HELD_OUT = 360


class DigitReader(Model):
    def __init__(self) -> None:
        super().__init__(name="digit_reader")
        self.hidden = [
            layers.Dense(128, "relu", name="hidden_1"),
            layers.Dense(64, "relu", name="hidden_2"),
        ]
        self.dropout = layers.Dropout(0.2, name="dropout")
        self.head = layers.Dense(10, name="head")
        self.temperature = Variable(1.0, name="temperature")  # An extra variable.

    def call(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = layer(x)
        return self.head(self.dropout(x)) / self.temperature


def load_digits() -> tuple[np.ndarray, np.ndarray]:
    """Pixels from 0 to 1 and labels, in a fixed random order."""
    text = gzip.decompress((files("kerasish.demo") / "digits.csv.gz").read_bytes()).decode()
    rows = np.random.default_rng(0).permutation(np.loadtxt(text.splitlines(), delimiter=","))
    return rows[:, :-1] / 16, rows[:, -1].astype("int64")


def run(output: str | None) -> int:
    """Returns the exit status: 0 if the accuracy and the reload are as promised."""
    utils.set_random_seed(0)
    x, y = load_digits()
    x_test, y_test, x_train, y_train = x[:_HELD_OUT], y[:_HELD_OUT], x[_HELD_OUT:], y[_HELD_OUT:]
    print(
        f"{len(x):,} handwritten digits by E. Alpaydin and C. "
        "Kaynak (UCI Machine Learning Repository)\n"
    )

    model = DigitReader()
    model.build((None, 64))
    model.summary()
    print()
    model.compile(
        optimizers.Adam(3e-3), SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    model.fit(x_train, y_train, epochs=15, validation_split=0.1)
    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    print(f"\nAccuracy on {_HELD_OUT} held-out digits: {accuracy:.1%}")
    print(f"The temperature was trained from 1.00 to {model.temperature:.2f}")

    with tempfile.TemporaryDirectory() as folder:
        path = output or Path(folder, "digits.weights.h5")
        model.save_weights(path)
        print(f"Saved {paths.size(path):,} bytes of HDF5 to {output or 'a temporary file'}")
        fresh = DigitReader()
        fresh.load_weights(path)
    equal = np.array_equal(fresh.predict(x_test, verbose=0), model.predict(x_test, verbose=0))
    print(f"Loaded into a fresh model: its predictions are {'equal' if equal else 'DIFFERENT'}")
    return 0 if equal and accuracy >= _GOAL else 1
