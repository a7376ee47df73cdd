import numpy as np
import pytest

import kerasish
from kerasish import layers
from tests.support import assert_close, floats, to_array


def test_time_distributed_runs_a_model_on_free_lengths(rng, backend):
    inner = kerasish.Sequential([layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(3)])
    model = kerasish.Sequential([kerasish.Input((None, 4, 4, 1)), layers.TimeDistributed(inner)])
    assert model.outputs[0].shape == (None, None, 3)
    x = floats(rng, 2, 5, 4, 4, 1)
    assert_close(model(x), np.stack([to_array(inner(x[:, t])) for t in range(5)], 1))


def test_time_distributed_takes_a_list_and_builds_from_a_shape(rng):
    a, b = floats(rng, 2, 3, 4), floats(rng, 2, 3, 4)
    symbols = [kerasish.Input((3, 4)), kerasish.Input((3, 4))]
    model = kerasish.Model(symbols, layers.TimeDistributed(layers.Add())(symbols))
    assert_close(model([a, b]), a + b)
    layer = layers.TimeDistributed(layers.Dense(5))
    layer.build((None, None, 4))
    assert layer.count_params() == 25
    assert layer.compute_output_shape((None, 7, 4)) == (None, 7, 5)


def test_time_distributed_softmax_keeps_its_logits():
    dense = layers.Dense(2, "softmax", use_bias=False)
    model = kerasish.Sequential([kerasish.Input((1, 1)), layers.TimeDistributed(dense)])
    model.set_weights([np.array([[0.0, 100.0]])])
    model.compile(loss="sparse_categorical_crossentropy")
    assert model.evaluate(np.ones((1, 1, 1)), np.zeros((1, 1)), verbose=0) == pytest.approx(100)


def test_spectral_normalization_acts_only_while_training(rng):
    layer = layers.SpectralNormalization(layers.Embedding(6, 4), power_iterations=50)
    ids = np.arange(6)
    before = to_array(layer(ids))
    assert_close(layer(ids, training=True), before / np.linalg.norm(before, 2), 1e-3)


def test_spectral_normalization_trains_when_shared_and_from_zeros(rng):
    layer = layers.SpectralNormalization(layers.Dense(3, kernel_initializer="zeros"))
    inputs, x = kerasish.Input((3,)), floats(rng, 16, 3)
    model = kerasish.Model(inputs, layer(layer(inputs) + inputs))
    model.compile(kerasish.optimizers.SGD(0.05), "mse")
    model.fit(x, 9 * x, batch_size=4, epochs=3, verbose=0)
    layer.power_iterations = 50
    model(x, training=True)
    assert np.linalg.norm(layer.kernel.numpy(), 2) == pytest.approx(1, abs=0.02)


def test_a_users_wrapper_gets_its_layer_built(rng):
    class Doubled(layers.Wrapper):
        def build(self, input_shape):
            super().build(input_shape)
            self.shift = self.add_weight(self.layer.bias.shape, "ones")

        def call(self, inputs):
            return 2 * self.layer(inputs) + self.shift

    layer, x = Doubled(layers.Dense(3)), floats(rng, 2, 4)
    assert_close(layer(x), 2 * x @ layer.layer.kernel.numpy() + 1)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.TimeDistributed(len), "expected a layer"),
        (lambda: layers.TimeDistributed(layers.Dense(2))(kerasish.Input((3,))), "return_sequences"),
        (lambda: layers.SpectralNormalization(layers.Flatten())(np.ones((2, 3))), "has a kernel"),
        (lambda: layers.SpectralNormalization(layers.Dense(2), 0), "power_iterations=0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
