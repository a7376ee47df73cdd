import itertools

import numpy as np
import pytest

import kerasish
from kerasish import ops
from tests.support import assert_close, floats, to_array


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_every_op_equals_keras(rank, data_format, padding, backend, keras, rng):
    x = floats(rng, 2, *(7, 6, 5)[:rank], 4)
    x = x if data_format == "channels_last" else np.moveaxis(x, -1, 1).copy()
    window = (3, 2, 2)[:rank]
    common = {"padding": padding, "data_format": data_format}
    calls = [("max_pool", [window, 2], {}), ("average_pool", [window], {})]
    for steps in {"strides": 2}, {"dilation_rate": 2}:
        calls += [
            ("conv", [floats(rng, *window, 2, 6)], steps),
            ("conv_transpose", [floats(rng, *window, 3, 4)], steps),
            ("depthwise_conv", [floats(rng, *window, 4, 2)], steps),
            ("separable_conv", [floats(rng, *window, 4, 2), floats(rng, *[1] * rank, 8, 3)], steps),
        ]
    for name, arguments, options in calls:
        expected = getattr(keras.ops, name)(x, *arguments, **options, **common)
        assert_close(getattr(ops, name)(x, *arguments, **options, **common), expected, 1e-4)


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_conv_transpose_is_the_gradient_of_conv(padding, rng):
    for size, stride, rate in itertools.product((1, 2, 3, 4), (1, 2, 3), (1, 2)):
        kernel, y = floats(rng, size, 2, 3), floats(rng, 1, 4, 3)
        for extra in None, *range(stride):
            back = ops.conv_transpose(y, kernel, stride, padding, extra, dilation_rate=rate)
            x = kerasish.Variable(np.zeros(back.shape, "float32"))
            with kerasish.GradientTape() as tape:
                forward = ops.conv(x, kernel, stride, padding, dilation_rate=rate)
                # An even window with "same" and no extra unit loses a step, in Keras too.
                total = ops.sum(forward * y[:, : forward.shape[1]])
            if forward.shape == y.shape:
                assert_close(back, tape.gradient(total, x))
            else:
                assert (padding, extra, ((size - 1) * rate) % 2) == ("same", 0, 1)


def test_average_pool_does_not_count_padding(backend):
    x = np.array([1, 2, 4, 8, 16], "float32").reshape(1, 5, 1)
    y = ops.average_pool(x, 4, 1, "same")
    assert_close(to_array(y).ravel(), [7 / 3, 15 / 4, 30 / 4, 28 / 3, 12])


def test_max_pool_never_picks_padding(backend):
    y = ops.max_pool(-np.arange(1.0, 4).reshape(1, 3, 1), 2, 2, "same")
    assert_close(to_array(y).ravel(), [-1, -3])


def test_causal_padding_delays(backend):
    x, kernel = np.arange(1.0, 6).reshape(1, 5, 1), np.array([10.0, 1]).reshape(2, 1, 1)
    y = ops.conv(x, kernel, padding="causal", dilation_rate=2)
    assert_close(to_array(y).ravel(), [1, 2, 13, 24, 35])


def test_symbolic_sizes_stay_free():
    x = kerasish.Input((None, 6, 4))
    assert ops.conv_transpose(x, np.ones((3, 3, 5, 4)), 2, "same").shape == (None, None, 12, 5)
    assert ops.depthwise_conv(x, np.ones((3, 3, 4, 2)), 1, "same").shape == (None, None, 6, 8)
    assert ops.average_pool(x, 2).shape == (None, None, 3, 4)


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda x: ops.conv(x, np.ones((3, 3, 2))), "channels // groups, filters"),
        (lambda x: ops.conv(x, np.ones((3, 2, 3))), "channels // groups, filters"),
        (lambda x: ops.conv(x, np.ones((3, 3, 4, 2))), r"kernel of shape \(3, 3, 4, 2\)"),
        (lambda x: ops.depthwise_conv(x, np.ones((3, 2, 2))), "channels, multiplier"),
        (lambda x: ops.conv_transpose(x, np.ones((3, 4, 2))), "filters, channels"),
        (lambda x: ops.conv_transpose(x, np.ones((3, 2, 4)), 2, "same", 2), "less than strides"),
        (lambda x: ops.conv_transpose(x, np.ones((3, 2, 4)), 1, "causal"), "padding='causal'"),
        (lambda x: ops.average_pool(x[0], 2), r"average_pool: got inputs of shape \(5, 4\)"),
        (lambda x: ops.average_pool(x, 6), "smaller than the window"),
        (lambda x: ops.max_pool(x, 2, 0), "strides=0"),
    ],
)
def test_bad_shapes_and_arguments_are_named(run, message):
    with pytest.raises(ValueError, match=message):
        run(np.ones((1, 5, 4), "float32"))


def test_average_pool_of_a_volume_in_half_precision(backend):
    y = ops.average_pool(np.arange(8, dtype="float16").reshape(1, 2, 2, 2, 1), 2)
    assert (ops.dtype(y), to_array(y).item()) == ("float16", 3.5)
