"""Python 3.14 evaluates annotations only when they are asked for, and the library never asks."""

import sys

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops

PROGRAM = """
@ops.custom_gradient
def same(x: Unknown) -> Unknown:
    def gradient(upstream: Unknown) -> Unknown:
        return upstream
    return x, gradient

def doubled(x: Unknown, training: Unknown = None) -> Unknown:
    return same(x) * 2

def rate(epoch: Unknown) -> Unknown:
    return 0.0

def loss(y: Unknown, p: Unknown) -> Unknown:
    return (y - p) ** 2

class Net(kerasish.Model):
    head: Unknown

    def __init__(self, units: Unknown = 1) -> None:
        super().__init__()
        self.first, self.head = layers.Lambda(doubled), layers.Dense(units, None, False, "ones")

    def build(self, input_shape: Unknown) -> None:
        pass

    def call(self, x: Unknown, training: Unknown = None) -> Unknown:
        return self.head(self.first(x))

    def compute_loss(self, x: Unknown, y: Unknown, y_pred: Unknown, sample_weight: Unknown):
        return super().compute_loss(x, y, y_pred, sample_weight)
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are evaluated at once.")
def test_annotations_may_name_what_only_a_type_checker_sees(tmp_path):
    names = {"kerasish": kerasish, "layers": layers, "ops": ops, "__name__": __name__}
    exec(PROGRAM, names)
    model, x = names["Net"](), np.ones((4, 1), "float32")
    model.compile("sgd", names["loss"])
    scheduler = kerasish.callbacks.LearningRateScheduler(names["rate"])
    data = kerasish.data.Dataset.from_tensor_slices(x).map(names["doubled"]).batch(2)
    assert model.fit(x, x, verbose=0, callbacks=[scheduler]).history["loss"] == [1.0]
    model.save(tmp_path / "m.keras")
    twin = kerasish.models.load_model(tmp_path / "m.keras", names)
    assert twin.predict(data, verbose=0).tolist() == [[4.0]] * 4
    assert kerasish.function(names["loss"]).get_concrete_function(x, x)(x, x * 3).sum() == 16
