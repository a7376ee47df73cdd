import numpy as np
import pytest

import kerasish
from kerasish import Input, layers
from tests.support import assert_close, assert_identical, floats, randomize_weights


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: layers.LayerNormalization(axis=[]), "an int or a list of ints"),
        (lambda: layers.LayerNormalization(axis=3)(Input((4, 2))), "each axis in axis=3"),
        (lambda: layers.LayerNormalization(axis=[2, -1])(Input((4, 2))), "once"),
        (lambda: layers.LayerNormalization(axis=1)(Input((None, 2))), "a fixed size at axis 1"),
        (lambda: layers.GroupNormalization(0), "groups=0.*pass -1"),
        (lambda: layers.GroupNormalization()(Input((4, 6))), "a multiple of groups=32"),
        (lambda: layers.RMSNormalization(epsilon=-1), "epsilon=-1"),
        (lambda: layers.UnitNormalization(2)(Input((4,))), "each axis in axis=2"),
        (lambda: layers.BatchNormalization(renorm_clipping={"max": 2}), "rmin, rmax and dmax"),
        (lambda: layers.BatchNormalization(renorm_clipping={"rmin": 3, "rmax": 2}), "rmin <= rmax"),
    ],
)
def test_bad_arguments_and_shapes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", ["Batch", "Layer", "RMS"])
def test_a_normalization_remembers_its_width(name):
    layer = getattr(layers, f"{name}Normalization")()
    layer(np.ones((2, 4)))
    with pytest.raises(ValueError, match="last axis 4, as when built"):
        layer(np.ones((2, 1)))


def test_layer_and_rms_normalization_over_axes_that_are_not_last(backend, rng):
    x, axes = floats(rng, 2, 3, 4, 5), (1, 2)
    layer, rms = layers.LayerNormalization([2, 1]), layers.RMSNormalization([-3, 2])
    for one in layer, rms:
        one.build(x.shape)
        randomize_weights(one, rng)
    gamma, beta, scale = (w[..., None] for w in layer.get_weights() + rms.get_weights())
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)
    assert_close(layer(x), y * gamma + beta)
    assert_close(rms(x), x / np.sqrt((x**2).mean(axes, keepdims=True) + 1e-6) * scale)


def test_rms_scaling_divides_by_the_deviation_and_has_no_beta(rng):
    x, layer = 3 + floats(rng, 2, 5), layers.LayerNormalization(rms_scaling=True)
    assert_close(layer(x), x / np.sqrt(x.var(-1, keepdims=True) + 1e-3))
    assert [w.name for w in layer.weights] == ["gamma"]


def test_unit_normalization_of_zeros_has_a_finite_gradient():
    x = kerasish.Variable(np.zeros((1, 3), "float32"))
    with kerasish.GradientTape() as tape:
        y = layers.UnitNormalization()(x)
    assert_identical(y, np.zeros((1, 3)))
    assert np.isfinite(tape.gradient(y, x).numpy()).all()


def test_renorm_equals_keras_over_several_batches(keras, rng):
    options = {"momentum": 0.6, "renorm_momentum": 0.5, "renorm_clipping": {"rmax": 2, "dmax": 1}}
    pair = [k.layers.BatchNormalization(renorm=True, **options) for k in (kerasish, keras)]
    for _ in range(3):
        x = 2 + 3 * floats(rng, 8, 3)
        assert_close(*(layer(x, training=True) for layer in pair), 1e-4)
    assert_close(*(layer.get_weights() for layer in pair), 1e-4)


def test_an_empty_batch_leaves_the_moving_statistics_alone(backend):
    layer = layers.BatchNormalization()
    assert layer(np.ones((0, 2)), training=True).shape == (0, 2)
    assert_identical([layer.moving_mean, layer.moving_variance], [np.zeros(2), np.ones(2)])
