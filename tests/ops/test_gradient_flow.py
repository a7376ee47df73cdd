"""Where gradients stop, and where they have to be differentiated again."""

import numpy as np

from kerasish import GradientTape, Input, Sequential, Variable, layers, ops, optimizers
from tests.support import assert_close, floats


def test_a_stopped_variable_keeps_the_value_that_it_had():
    v = Variable([1.0, 2.0])
    before = ops.stop_gradient(v)
    optimizers.SGD(1.0).apply([ops.ones((2,))], [v])
    assert_close(before, [1.0, 2.0])


def test_fit_differentiates_a_gradient_through_attention(rng):
    class Slope(layers.Layer):
        def __init__(self):
            super().__init__()
            self.attention = layers.MultiHeadAttention(1, 2, use_bias=False)

        def call(self, x):
            with GradientTape() as tape:
                tape.watch(x)
                y = self.attention(x, x)
            return tape.gradient(y, x)

    model = Sequential([Input((3, 2)), Slope()])
    model.compile(optimizers.SGD(0.01), "mse")
    losses = model.fit(floats(rng, 4, 3, 2), np.zeros((4, 3, 2)), epochs=2, verbose=0)
    assert losses.history["loss"][1] < losses.history["loss"][0]
