"""Convolution, pooling and reshaping, beyond what the table of every layer covers."""

import numpy as np
import pytest

from kerasish import Input, Model, Sequential, layers, ops
from tests.support import assert_close, assert_identical, floats, randomize_weights


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: layers.Conv2D(2, 3, padding="causal"), "padding='causal'"),
        (lambda: layers.Conv1D(3, 3, groups=2), "a multiple of groups=2"),
        (lambda: layers.Conv1D(2, 3, groups=2)(Input((5, 3))), "channels in a multiple of groups"),
        (lambda: layers.Conv1D(2, 3)(Input((5,))), r"\(batch, steps, channels\).*x\[..., None\]"),
        (lambda: layers.Conv3D(2, 3)(Input((5, 5, 5, None))), "a fixed size"),
        (lambda: layers.Conv1DTranspose(2, 3, padding="causal"), "padding='causal'"),
        (lambda: layers.Conv2DTranspose(2, 3, 2, output_padding=2), "less than strides"),
        (lambda: layers.Conv2DTranspose(2, 3, groups=2), "unknown argument 'groups'"),
        (lambda: layers.DepthwiseConv2D(3, depth_multiplier=0), "depth_multiplier=0"),
        (lambda: layers.SeparableConv1D(0, 3), "filters=0"),
        (lambda: layers.AveragePooling1D(9)(Input((4, 1))), "smaller than the window"),
        (lambda: layers.GlobalMaxPooling2D()(Input((4, 1))), "batch, height, width, channels"),
        (lambda: layers.AdaptiveMaxPooling2D((1, 2, 3)), "output_size"),
        (lambda: layers.Cropping1D(2)(Input((4, 1))), r"more than cropping=\(2, 2\) removes"),
        (lambda: layers.Cropping2D((1, 1, 1)), "2 pairs"),
        (lambda: layers.ZeroPadding2D(((1, -1), (0, 0))), "at least 0"),
        (lambda: layers.UpSampling2D(1.5), "size=1.5"),
        (lambda: layers.UpSampling2D(interpolation="cubic"), "interpolation='cubic'"),
        (lambda: layers.Permute((0, 2, 1)), "Leave out the batch axis"),
        (lambda: layers.Permute((2, 1))(Input((4,))), "a batch axis and 2 more"),
        (lambda: layers.RepeatVector(2)(Input((4, 3))), "return_sequences"),
        (lambda: layers.SpatialDropout1D(0.1)(Input((4,))), "batch, steps, channels"),
    ],
)
def test_bad_arguments_and_shapes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


CONVOLUTIONS = [
    lambda **options: layers.Conv2D(3, 2, **options),
    lambda **options: layers.Conv2DTranspose(3, 3, 2, "same", **options),
    lambda **options: layers.DepthwiseConv2D(2, **options),
    lambda **options: layers.SeparableConv2D(3, 2, **options),
]


@pytest.mark.parametrize("make", CONVOLUTIONS)
def test_a_convolution_remembers_its_channels(make):
    layer = make()
    assert layer(Input((None, None, 4))).shape[:3] == (None, None, None)
    with pytest.raises(ValueError, match="last axis 4, as when built"):
        layer(np.ones((1, 5, 5, 2)))


@pytest.mark.parametrize("make", CONVOLUTIONS)
@pytest.mark.parametrize("use_bias", [True, False])
def test_a_convolution_before_max_pooling_gives_what_the_layers_give(make, use_bias, backend, rng):
    conv, pool = make(activation="relu", use_bias=use_bias), layers.MaxPooling2D()
    model, x = Sequential([Input((6, 6, 2)), conv, pool]), floats(rng, 2, 6, 6, 2)
    randomize_weights(model, rng)
    assert_close(model.predict_on_batch(x), pool(conv(x)))


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_a_subclass_may_use_or_replace_convolution_op(data_format, rng):
    class Uses(layers.Conv2D):
        def call(self, inputs):
            return self.convolution_op(inputs, 2 * self.kernel)

    class Replaces(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, 2 * kernel)

    x, kernel = floats(rng, 2, 4, 4, 4), floats(rng, 2, 2, 4, 3)
    options = {"kernel_initializer": lambda shape, dtype: kernel, "bias_initializer": "ones"}
    expected = 2 * ops.conv(x, kernel, data_format=data_format)
    assert_close(Uses(3, 2, data_format=data_format, **options)(x), expected)
    assert_close(Replaces(3, 2, data_format=data_format, **options)(x), expected + 1)


def test_conv3d_transpose_has_the_argument_order_of_keras():
    layer = layers.Conv3DTranspose(1, 2, 2, "valid", "channels_first", 1)
    assert layer(Input((3, 2, 2, 2))).shape == (None, 1, 5, 5, 5)


def test_a_fully_convolutional_model_takes_any_size(backend):
    image = Input((None, None, 1))
    x = layers.AveragePooling2D()(layers.ZeroPadding2D()(image))
    x = layers.Cropping2D()(layers.UpSampling2D()(layers.Conv2DTranspose(2, 3)(x)))
    model = Model(image, [x, layers.AdaptiveAveragePooling2D(3)(x)])
    assert model.output_shape == [(None, None, None, 2), (None, 3, 3, 2)]
    assert [y.shape for y in model(np.ones((1, 4, 6, 1)))] == [(1, 10, 12, 2), (1, 3, 3, 2)]


def test_rearranging_layers_keep_integers(backend):
    chain = [layers.RepeatVector(2), layers.UpSampling1D(), layers.ZeroPadding1D((0, 1))]
    model = Sequential([Input((1,), dtype="int32"), *chain, layers.Cropping1D((2, 0))])
    y = model.predict_on_batch(np.array([[2**24 + 1]]))
    assert model.output.dtype == y.dtype == "int32"
    assert_identical(y.ravel(), [2**24 + 1, 2**24 + 1, 0])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_keras_takes_the_config_of_a_spatial_dropout(rank, keras):
    config = getattr(layers, f"SpatialDropout{rank}D")(0.25).get_config()
    assert getattr(keras.layers, f"SpatialDropout{rank}D").from_config(config).rate == 0.25
