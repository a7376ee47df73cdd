"""Convolutions that take each channel by itself."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.types import Activation, Identifier, Tensor
from kerasish.layers.convolution import Conv, Ints
from kerasish.layers.core import add_named_weight, set_weight_options
from kerasish.layers.layer import family

__all__ = [
    "DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D",
    "SeparableConvolution1D", "SeparableConvolution2D",
]  # fmt: skip


class DepthwiseConv(Conv, built_in=True):
    """Convolves each channel with `depth_multiplier` windows of its own.

    Args:
        depth_multiplier: How many output channels each input channel gives.
    """

    _kernel_options = "depthwise"

    def __init__(
        self,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        activation: Activation = None,
        use_bias: bool = True,
        depthwise_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        depthwise_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        depthwise_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            depthwise_initializer, bias_initializer, depthwise_regularizer, bias_regularizer,
            activity_regularizer, depthwise_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)

    def _output_channels(self, channels: int) -> int:
        return channels * self.depth_multiplier

    def _add_kernels(self, channels: int) -> None:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.kernel = add_named_weight(self, "kernel", shape, "depthwise")

    def _convolve(self, inputs: Tensor) -> Tensor:
        geometry = self.strides, self.padding, self.data_format, self.dilation_rate
        return ops.depthwise_conv(inputs, self.kernel, *geometry, bias=self.bias)


class SeparableConv(Conv, built_in=True):
    """A `DepthwiseConv`, whose channels a pointwise kernel then mixes into `filters`.

    Args:
        filters: The number of output channels.
        depth_multiplier: How many channels each input channel gives before they are mixed.
    """

    _kernel_options = "depthwise"

    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        depth_multiplier: int = 1,
        activation: Activation = None,
        use_bias: bool = True,
        depthwise_initializer: Identifier = "glorot_uniform",
        pointwise_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        depthwise_regularizer: Identifier = None,
        pointwise_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        depthwise_constraint: Identifier = None,
        pointwise_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            depthwise_initializer, bias_initializer, depthwise_regularizer, bias_regularizer,
            activity_regularizer, depthwise_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self.depth_multiplier = checks.integer(self, "depth_multiplier", depth_multiplier)
        self.filters = checks.integer(self, "filters", filters)
        options = pointwise_initializer, pointwise_regularizer, pointwise_constraint
        set_weight_options(self, "pointwise", *options)

    def _add_kernels(self, channels: int) -> None:
        shape = (*self.kernel_size, channels, self.depth_multiplier)
        self.depthwise_kernel = add_named_weight(self, "depthwise_kernel", shape, "depthwise")
        shape = (*(1,) * self.rank, channels * self.depth_multiplier, self.filters)
        self.pointwise_kernel = add_named_weight(self, "pointwise_kernel", shape, "pointwise")

    def _convolve(self, inputs: Tensor) -> Tensor:
        depthwise, pointwise = self.depthwise_kernel, self.pointwise_kernel
        geometry = self.strides, self.padding, self.data_format, self.dilation_rate
        return ops.separable_conv(inputs, depthwise, pointwise, *geometry, bias=self.bias)


@family.register
class DepthwiseConv1D(DepthwiseConv, built_in=True):
    """Convolves each channel of a sequence by itself, so that channels do not mix.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, channels * depth_multiplier)` out.

    >>> tuple(layers.DepthwiseConv1D(3, depth_multiplier=2)(np.ones((1, 10, 4))).shape)
    (1, 8, 8)
    """

    rank = 1


@family.register
class DepthwiseConv2D(DepthwiseConv, built_in=True):
    """Convolves each channel of an image by itself, so that channels do not mix.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, channels *
    depth_multiplier)` out.

    >>> tuple(layers.DepthwiseConv2D(3, padding="same")(np.ones((1, 8, 8, 3))).shape)
    (1, 8, 8, 3)
    """

    rank = 2


@family.register
class SeparableConv1D(SeparableConv, built_in=True):
    """Convolves each channel of a sequence by itself, then mixes the channels at each step.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, filters)` out.

    >>> tuple(layers.SeparableConv1D(16, 3)(np.ones((1, 10, 4))).shape)
    (1, 8, 16)
    """

    rank = 1


@family.register
class SeparableConv2D(SeparableConv, built_in=True):
    """Convolves each channel of an image by itself, then mixes the channels at each pixel.

    It stands in for a `Conv2D`, with far fewer weights.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, filters)` out.

    >>> layer = layers.SeparableConv2D(16, 3, use_bias=False)
    >>> tuple(layer(np.ones((1, 8, 8, 4))).shape), layer.count_params()  # 3 * 3 * 4 + 4 * 16
    ((1, 6, 6, 16), 100)
    """

    rank = 2


SeparableConvolution1D = SeparableConv1D
SeparableConvolution2D = SeparableConv2D
