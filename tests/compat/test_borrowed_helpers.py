"""The helpers and paths inside Keras that scripts borrow."""

import importlib

import numpy as np
import pytest

from kerasish import Input, Sequential, callbacks, layers, models, optimizers
from kerasish import backend as K
from kerasish.applications import imagenet_utils
from kerasish.utils import conv_utils

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")


@pytest.mark.parametrize(
    ("path", "name", "wanted"),
    [
        ("backend.tensorflow_backend", "batch_dot", K.batch_dot),
        ("backend.common", "floatx", K.floatx),
        ("engine.saving", "load_model", models.load_model),
        ("saving.save", "load_model", models.load_model),
        ("optimizers.adam_v2", "Adam", optimizers.Adam),
        ("optimizer_v2.gradient_descent", "SGD", optimizers.SGD),
        ("layers.convolutional", "Deconv2D", layers.Deconv2D),
        ("utils.argument_validation", "standardize_tuple", conv_utils.standardize_tuple),
    ],
)
def test_old_paths(path, name, wanted):
    assert getattr(importlib.import_module(f"kerasish.{path}"), name) is wanted


@pytest.mark.parametrize("go_backwards", [False, True])
def test_rnn_gives_a_masked_running_sum(go_backwards):
    mask = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1]], bool)

    def step(x, held):
        total = held[0] + x * held[1]
        return total, [total]

    last, every, (state,) = K.rnn(step, X, [K.constant(0, shape=(3, 2))], go_backwards, mask, [2.0])
    wanted = np.cumsum((2 * X * mask[..., None])[:, :: -1 if go_backwards else 1], 1)
    np.testing.assert_allclose(every, wanted, atol=1e-6)
    np.testing.assert_allclose([K.eval(last), K.eval(state)], [wanted[:, -1]] * 2, atol=1e-6)


def test_folds_slices_and_averages():
    digits = np.array([1, 2, 3])
    assert K.foldl(lambda a, b: 10 * a + b, digits) == 123
    assert K.foldr(lambda a, b: 10 * a + b, digits, 4) == 4321
    np.testing.assert_array_equal(K.slice(X, [1, 0, 1], [-1, 2, 1]), X[1:, :2, 1:])
    average = K.random_uniform_variable((50,), 2, 3, seed=0)
    before = K.eval(average).copy()
    assert 2 <= before.min() < before.max() < 3
    K.moving_average_update(average, K.random_normal_variable((50,), 7, 1e-9), 0.9)
    np.testing.assert_allclose(K.eval(average), 0.9 * before + 0.7, rtol=1e-5)


@pytest.mark.parametrize(("padding", "wanted"), [("valid", 3), ("SAME", 5), ("causal", 5)])
def test_conv_output_length(padding, wanted):
    assert conv_utils.conv_output_length(9, 3, padding, 2, dilation=2) == wanted


def test_an_applications_input_shape():
    def obtain(shape, *more, data_format="channels_last"):
        return imagenet_utils.obtain_input_shape(shape, 224, 32, data_format, *more)

    assert obtain(None, True) == (224, 224, 3)
    assert obtain(None, False, data_format="channels_first") == (3, None, None)
    assert obtain((40, None, 1), False) == (40, None, 1)
    for wrong in [
        ((31, 40, 3), False), ((40, None, 3), True), ((40, 40), True),
        ((40, 40, 1), False, "imagenet"), ((40, 40, 3), True, "imagenet"),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match="input_shape"):
            obtain(*wrong)
    assert imagenet_utils.correct_pad(Input((8, 7, 1)), (3, 5)) == ((0, 1), (2, 2))


def test_a_checkpoints_period_and_metrics_in_third_place(tmp_path):
    model = Sequential([Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse", ["mae"], experimental_run_tf_function=False)
    path = tmp_path / "{epoch}.weights.h5"
    saver = callbacks.ModelCheckpoint(path, save_weights_only=True, period=2)
    history = model.fit(X[0], X[0, :, :1], epochs=5, callbacks=[saver], verbose=0).history
    assert sorted(file.name[0] for file in tmp_path.iterdir()) == ["2", "4"]
    assert list(history) == ["loss", "mae"]
    with pytest.raises(ValueError, match="period"):
        callbacks.ModelCheckpoint(path, save_weights_only=True, period=2, save_freq=3)
