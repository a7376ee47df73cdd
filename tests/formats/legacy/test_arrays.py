"""Old layouts of arrays, in files that are written here as the old Keras wrote them."""

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import layers
from tests.support import assert_close, assert_identical, floats


@pytest.fixture
def load(tmp_path):
    def load(layer, shape, arrays, written_by="tensorflow", **attributes):
        model = kerasish.Sequential([kerasish.Input(shape), layer])
        named = (
            arrays if isinstance(arrays, dict) else {f"param_{i}": a for i, a in enumerate(arrays)}
        )
        with h5py.File(tmp_path / "old.model", "w") as file:
            file.attrs.update(layer_names=[b"empty", b"old"], **attributes)
            file.create_group("empty").attrs["weight_names"] = np.zeros(0)
            file.create_group("old").attrs["weight_names"] = list(named)
            file["old"].update(named)
        model.load_weights(tmp_path / "old.model", written_by=written_by)
        return model

    return load


def gates(rng, count, inputs=3, units=2):
    shapes = (inputs, units), (units, units), (units,)
    return [floats(rng, *shape) for _ in range(count) for shape in shapes]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_a_gru_has_nine_arrays(load, rng):
    arrays, x = gates(rng, 3), floats(rng, 4, 2, 3)
    (wz, uz, bz, wr, ur, br, wh, uh, bh), h = arrays, np.zeros((4, 2))
    for step in x.swapaxes(0, 1):
        z, r = sigmoid(step @ wz + h @ uz + bz), sigmoid(step @ wr + h @ ur + br)
        h = z * h + (1 - z) * np.tanh(step @ wh + (r * h) @ uh + bh)
    assert_close(load(layers.GRU(2, reset_after=False), (2, 3), arrays)(x), h)


@pytest.mark.parametrize("layout", [lambda k: k[:, None], lambda k: k.T[..., None]])
def test_a_conv1d_kernel_has_four_axes(layout, load, rng):
    kernel = floats(rng, 3, 2, 4)
    model = load(layers.Conv1D(4, 3, use_bias=False), (5, 2), [layout(kernel)], "theano")
    assert_identical(model.get_weights(), [kernel[::-1]])


@pytest.mark.parametrize(
    "data_format, axes", [("channels_last", (0, 1, 3, 2)), ("channels_first", (2, 3, 0, 1))]
)
def test_a_deconvolution_kernel_is_laid_out_as_a_convolutions(data_format, axes, load, rng):
    layer, kernel = layers.Conv2DTranspose(4, 2, data_format=data_format), floats(rng, 2, 2, 4, 3)
    model = load(layer, (3, 3, 3), [kernel.transpose(axes), np.zeros(4)])
    assert_identical(model.get_weights()[0], kernel)


def test_a_kernel_in_tensorflows_order_fits_a_channels_first_layer(load, rng):
    layer, kernel = layers.Conv2D(4, 2, data_format="channels_first"), floats(rng, 2, 2, 3, 4)
    assert_identical(load(layer, (3, 3, 3), [kernel, np.zeros(4)]).get_weights()[0], kernel)


def test_theano_flips_no_depthwise_kernel(load, rng):
    kernel = floats(rng, 2, 2, 3, 1)
    layer = layers.DepthwiseConv2D(2, use_bias=False)
    model = load(layer, (3, 3, 3), [kernel], None, keras_version="2.2.4", backend="theano")
    assert_identical(model.get_weights(), [kernel])


def test_theanos_padding_cannot_come_with_weights_alone(load, rng):
    with pytest.raises(ValueError, match="outputs would be shifted"):
        load(layers.Conv1D(1, 2, padding="same"), (3, 1), [np.ones((2, 1, 1)), [0.0]], "theano")


@pytest.mark.parametrize("kind, count", [("LSTM", 4), ("GRU", 3)])
def test_cudnn_arrays_convert_as_in_keras(kind, count, load, rng):
    """cuDNN has a (units, inputs) matrix for each gate, and Keras only reshaped its bytes."""
    kernels, recurrent = floats(rng, count, 3, 2), floats(rng, count, 2, 2)
    biases = floats(rng, 2, 2 * count)
    stored = [np.hstack([k.T.reshape(k.shape) for k in ks]) for ks in (kernels, recurrent)]
    model = load(getattr(layers, kind)(2), (2, 3), [*stored, biases.ravel()], keras_version="2.2.4")
    bias = biases.sum(0) if kind == "LSTM" else biases
    assert_identical(model.get_weights(), [np.hstack(kernels), np.hstack(recurrent), bias])


@pytest.mark.parametrize("names_layers", [True, False])
def test_a_nested_keras_1_model_has_its_moving_statistics_last(names_layers, load, rng):
    norm, lstm, dense = floats(rng, 4, 3), gates(rng, 4), [floats(rng, 2, 1), floats(rng, 1)]
    names = ["n_gamma", "n_beta", *(f"l_{k}_{g}" for g in "icfo" for k in "WUb"), "d_W", "d_b"]
    arrays = [*norm[:2], *lstm, *dense, *norm[2:]]
    if names_layers:
        arrays = dict(zip([*names, "n_running_mean", "n_running_std"], arrays, strict=True))
    parts = layers.BatchNormalization(name="n"), layers.LSTM(2, name="l"), layers.Dense(1, name="d")
    joined = [np.hstack([lstm[3 * gate + kind] for gate in (0, 2, 1, 3)]) for kind in range(3)]
    model = load(kerasish.Sequential(parts), (2, 3), arrays)
    assert_identical(model.get_weights(), [*norm, *joined, *dense])


def test_a_guess_is_stated_and_a_misfit_refused(load, rng):
    with pytest.warns(UserWarning, match="Guessing theano"):
        load(layers.Dense(1), (2,), [floats(rng, 2, 1), floats(rng, 1)], None)
    with pytest.raises(ValueError, match=r"the file has shape \(3, 8\), the model \(3, 12\)"):
        load(layers.LSTM(3), (2, 3), gates(rng, 4))
    with pytest.raises(ValueError, match="written_by"):
        load(layers.Dense(1), (2,), [], "cntk")
