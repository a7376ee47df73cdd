import numpy as np
import pytest

from kerasish import Input, Sequential, layers
from tests.support import assert_close, assert_identical, floats


def noisy(layer, x):
    return layer(x, training=True).numpy()


@pytest.mark.parametrize(
    "layer, shared",
    [
        (lambda: layers.SpatialDropout1D(0.5), (1,)),
        (lambda: layers.SpatialDropout2D(0.5), (1, 2)),
        (lambda: layers.SpatialDropout3D(0.5, "channels_first"), (2, 3, 4)),
    ],
)
def test_spatial_dropout_drops_whole_channels(layer, shared, backend):
    shape = [3 if axis in shared else 60 for axis in range(len(shared) + 2)]
    y = noisy(layer(), np.ones(shape))
    channels = y.max(shared)
    assert_identical(y.min(shared), channels)
    assert_identical(np.unique(y), [0, 2])
    assert abs(channels.mean() - 1) < 0.06
    assert channels.std(0).all() and channels.std(1).all()


@pytest.mark.parametrize(
    "layer, deviation",
    [(lambda: layers.GaussianNoise(2.0), 2), (lambda: layers.GaussianDropout(0.2), 1.5)],
)
def test_gaussian_layers_keep_the_mean(layer, deviation, backend):
    y = noisy(layer(), np.full((300, 300), 3.0))
    assert_close([y.mean(), y.std()], [3, deviation], 0.01)


def test_alpha_dropout_has_the_values_of_keras_and_keeps_the_moments(keras, rng):
    ones = np.ones((20, 20), "float32")
    theirs = keras.layers.AlphaDropout(0.3)(ones, training=True).numpy()
    assert_close(np.unique(noisy(layers.AlphaDropout(0.3), ones)), np.unique(theirs))
    y = noisy(layers.AlphaDropout(0.3), floats(rng, 400, 400))
    assert_close([y.mean(), y.std()], [0, 1], 0.01)


@pytest.mark.parametrize(
    "name", ["AlphaDropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D"]
)
def test_a_seed_repeats_the_series_of_draws(name):
    first, second = (getattr(layers, name)(0.5, seed=1) for _ in range(2))
    x = np.ones((8, 2, 8))
    series = [noisy(first, x), noisy(first, x)]
    assert_identical([noisy(second, x), noisy(second, x)], series)
    assert (series[0] != series[1]).any()


def test_a_noise_shape_that_does_not_fit_is_refused_when_connected():
    with pytest.raises(ValueError, match=r"Dropout 'drop'.*noise_shape=\(None, 2\)"):
        layers.Dropout(0.1, (None, 2), name="drop")(Input((3,)))


def test_activity_regularization_adds_its_penalty_per_sample():
    model = Sequential([Input((2,)), layers.ActivityRegularization(l1=0.1, l2=0.01)])
    model.compile(loss="mse")
    x = np.array([[1.0, -2], [3, 0]])
    assert_close(model.evaluate(x, x, verbose=0), (0.1 * 6 + 0.01 * 14) / 2)
