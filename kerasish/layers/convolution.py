"""The base of all convolutions, and the ordinary ones."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import RegularizedLayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Activation, Identifier, Shape, Tensor
from kerasish.layers.adaptable import Adaptable
from kerasish.layers.core import KernelLayer, add_named_weight
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size, check_spatial_rank, wrong_shape
from kerasish.ops import windows

__all__ = ["Conv1D", "Conv2D", "Conv3D", "Convolution1D", "Convolution2D", "Convolution3D"]

Ints = int | Sequence[int]


class Conv(KernelLayer, built_in=True):
    """Slides learned windows over `rank` spatial axes, then adds a bias and activates.

    Shapes: `(batch, *sizes, channels)` in, `(batch, *new_sizes, new_channels)` out.

    Args:
        kernel_size: The window's size: one int, or one for each spatial axis.
        strides: How far the window moves at a time: one int, or one for each spatial axis.
        padding: "valid" for none, or "same" for output sizes of `ceil(size / stride)`. In 1D also
            "causal", with which no output depends on a later step.
        dilation_rate: The distance between the window's taps, which widens it without more weights:
            one int, or one for each spatial axis.
        options: Those of `KernelLayer`.
    """

    rank: int
    filters: int

    def __init__(
        self,
        kernel_size: Ints,
        strides: Ints,
        padding: str,
        data_format: str | None,
        dilation_rate: Ints,
        *options: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(*options, **kwargs)
        self.kernel_size = checks.integers(self, "kernel_size", kernel_size, self.rank)
        self.strides = checks.integers(self, "strides", strides, self.rank)
        self.dilation_rate = checks.integers(self, "dilation_rate", dilation_rate, self.rank)
        paddings = ("valid", "same", "causal")[: 3 if self.rank == 1 else 2]
        self.padding = checks.choice(self, "padding", padding, paddings)
        self.data_format = resolve_data_format(self, data_format)

    def _add_kernels(self, channels: int) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _add_kernels.")

    def _convolve(self, inputs: Tensor) -> Tensor:
        """All but the activation. Nothing else refers to the result."""
        raise NotImplementedError(f"{type(self).__name__} must define _convolve.")

    def _output_channels(self, channels: int) -> int:
        return self.filters

    def _output_sizes(self, sizes: tuple, spans: tuple[int, ...]) -> tuple:
        return windows.output_sizes(self, sizes, spans, self.strides, self.padding)

    def _input_channels(self, input_shape: Shape) -> int:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        axis = -1 if self.data_format == "channels_last" else 1
        return check_size(self, input_shape, axis, self._built_channels if self.built else None)

    def build(self, input_shape: Shape) -> None:
        channels = self._input_channels(input_shape)
        self._built_channels: int = channels
        self._add_kernels(channels)
        bias_shape = (self._output_channels(channels),)
        self.bias = add_named_weight(self, "bias", bias_shape) if self.use_bias else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = self._output_channels(self._input_channels(input_shape))
        batch, sizes, _ = windows.split_shape(input_shape, self.data_format)
        sizes = self._output_sizes(sizes, windows.spans(self.kernel_size, self.dilation_rate))
        return windows.join_shape(batch, sizes, channels, self.data_format)

    def call(self, inputs: Tensor) -> Tensor:
        return self._activate(self._convolve(inputs))


class GroupedConv(Conv, Adaptable, built_in=True):
    """The ordinary convolution, in which a filter sees every channel of its group.

    Args:
        filters: The number of output channels.
        groups: Splits the channels and the filters into so many separate convolutions. It must
            divide both.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        groups: int = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            kernel_initializer, bias_initializer, kernel_regularizer, bias_regularizer,
            activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self._set_adapters(lora_rank, lora_alpha)
        self.filters = checks.integer(self, "filters", filters)
        self.groups = checks.integer(self, "groups", groups)
        if self.filters % self.groups:
            raise checks.refuse(self, "filters", filters, f"a multiple of groups={groups}")

    def _input_channels(self, input_shape: Shape) -> int:
        channels = super()._input_channels(input_shape)
        if channels % self.groups:
            raise wrong_shape(self, input_shape, f"channels in a multiple of groups={self.groups}")
        return channels

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._add_lora(self.lora_rank)

    def _add_kernels(self, channels: int) -> None:
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = add_named_weight(self, "kernel", shape)

    def convolution_op(self, inputs: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        """This layer's convolution with another kernel, for a subclass that derives its own."""
        geometry = self.strides, self.padding, self.data_format, self.dilation_rate
        return ops.conv(inputs, kernel, *geometry, bias=bias)

    def _convolve(self, inputs: Tensor) -> Tensor:
        if type(self).convolution_op is GroupedConv.convolution_op:
            return self.convolution_op(inputs, self.kernel, self.bias)
        # An override takes no bias, as in Keras.
        y = self.convolution_op(inputs, self.kernel.value)
        if self.bias is None:
            return ops.copy(y)
        shape = windows.join_shape(1, (1,) * self.rank, self.filters, self.data_format)
        return y + ops.reshape(self.bias, shape)


@family.register
class Conv1D(GroupedConv, built_in=True):
    """Slides learned filters along a sequence.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, filters)` out. The kernel is
    `(kernel_size, channels / groups, filters)`.

    >>> layer = layers.Conv1D(1, 2, padding="causal", kernel_initializer="ones")
    >>> layer(np.array([[[1.0], [2.0], [3.0]]])).tolist()
    [[[1.0], [3.0], [5.0]]]
    """

    rank = 1


@family.register
class Conv2D(GroupedConv, built_in=True):
    """Slides learned filters over the height and width of images.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, filters)` out.
    The kernel is `(*kernel_size, channels / groups, filters)`.

    Args:
        filters: The number of output channels.
        kernel_size: The window's size: one int, or `(height, width)`.
        strides: How far the window moves at a time: one int, or `(down, across)`.
        padding: "valid" for none, or "same" for output sizes of `ceil(size / stride)`.

    >>> images = np.ones((2, 28, 28, 3))
    >>> tuple(layers.Conv2D(16, 3, activation="relu")(images).shape)
    (2, 26, 26, 16)
    >>> tuple(layers.Conv2D(16, 3, strides=2, padding="same")(images).shape)
    (2, 14, 14, 16)
    """

    rank = 2


@family.register
class Conv3D(GroupedConv, built_in=True):
    """Slides learned filters through volumes, or through the frames of videos.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, *new_sizes, filters)` out.

    >>> tuple(layers.Conv3D(4, 3)(np.ones((1, 8, 8, 8, 2))).shape)
    (1, 6, 6, 6, 4)
    """

    rank = 3


Convolution1D = Conv1D
Convolution2D = Conv2D
Convolution3D = Conv3D
