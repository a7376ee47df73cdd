import numpy as np
import pytest

from kerasish import Input, Layer, Model, Sequential, layers
from kerasish.models import clone_model
from tests.models.test_models import Subclassed, functional, sequential
from tests.support import assert_identical, floats


class OwnConfig(Layer):
    def __init__(self, factor, **kwargs):
        super().__init__(**kwargs)
        self.scale = factor

    def call(self, x):
        return x * self.scale

    def get_config(self):
        return super().get_config() | {"factor": self.scale}


def nested():
    x = Input((3,), name="x")
    inner = Sequential([layers.Dense(3, lambda t: t * 2, trainable=False), OwnConfig(3.0)])
    y = layers.Lambda(lambda t: t + 1)(inner(inner(x)))
    return Model({"x": x}, {"y": y[:, 1:]})


@pytest.mark.parametrize("make", [Subclassed, functional, sequential, nested])
def test_a_clone_has_the_architecture_and_weights_of_its_own(make, rng):
    model, x = make(), floats(rng, 2, 3)
    expected = model(x)
    clone = clone_model(model)
    assert not set(clone.weights) & set(model.weights)
    assert len(clone.trainable_weights) == len(model.trainable_weights)
    assert not all(map(np.array_equal, clone.get_weights(), model.get_weights()))
    clone.set_weights(model.get_weights())
    assert_identical(clone(x), expected)


def test_clone_function_and_call_function(rng):
    model, x = functional(), floats(rng, 2, 3)

    def double_the_head(layer, *args):
        return layer(*args) * (2 if layer.name == "head" else 1)

    clone = clone_model(model, Input((3,)), lambda layer: layer, double_the_head)
    assert clone.weights == model.weights
    assert_identical(clone(x), model(x) * 2)
    with pytest.raises(ValueError, match="has no graph"):
        clone_model(Subclassed(), clone_function=lambda layer: layer)
