"""Transposed convolutions."""

from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import RegularizedLayerOptions
from kerasish.base.types import Activation, Identifier, Tensor
from kerasish.layers.convolution import Conv, Ints
from kerasish.layers.core import add_named_weight
from kerasish.layers.layer import family
from kerasish.ops import windows

__all__ = [
    "Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose", "Convolution1DTranspose",
    "Convolution2DTranspose", "Convolution3DTranspose", "Deconv2D", "Deconvolution2D",
]  # fmt: skip


class ConvTranspose(Conv, built_in=True):
    """Takes the output shape of a convolution with these arguments back to its input shape.

    Args:
        filters: The number of output channels.
        strides: By what factor each spatial axis grows: one int, or one for each.
        padding: "same" for output sizes of `size * stride`, or "valid" to keep all that the window
            reaches.
        output_padding: With strides, a convolution takes several sizes to one. This chooses among
            them: one int or one for each spatial axis, less than the stride.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        output_padding: Ints | None = None,
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            kernel_size, strides, padding, data_format, dilation_rate, activation, use_bias,
            kernel_initializer, bias_initializer, kernel_regularizer, bias_regularizer,
            activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self.filters = checks.integer(self, "filters", filters)
        if output_padding is not None:
            output_padding = checks.integers(self, "output_padding", output_padding, self.rank, 0)
        self.output_padding = output_padding
        self._margins(self.kernel_size)  # Refuses "causal", and too much output padding.

    def _margins(self, spans: tuple[int, ...]) -> list[tuple[int, int]]:
        geometry = self.strides, self.padding, self.output_padding
        return windows.transposed_margins(self, spans, *geometry)

    def _output_sizes(self, sizes: tuple, spans: tuple[int, ...]) -> tuple:
        axes = zip(sizes, spans, self.strides, self._margins(spans), strict=True)
        return tuple(
            None if size is None else (size - 1) * step + span + sum(margin)
            for size, span, step, margin in axes
        )

    def _add_kernels(self, channels: int) -> None:
        self.kernel = add_named_weight(self, "kernel", (*self.kernel_size, self.filters, channels))

    def _convolve(self, inputs: Tensor) -> Tensor:
        return ops.conv_transpose(
            inputs, self.kernel, self.strides, self.padding, self.output_padding, self.data_format,
            self.dilation_rate, bias=self.bias,
        )  # fmt: skip


@family.register
class Conv1DTranspose(ConvTranspose, built_in=True):
    """Lengthens a sequence by a learned filter: the transpose of `Conv1D`.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, filters)` out.

    >>> layer = layers.Conv1DTranspose(1, 2, strides=2, kernel_initializer="ones")
    >>> layer(np.array([[[1.0], [2.0]]])).tolist()
    [[[1.0], [1.0], [2.0], [2.0]]]
    """

    rank = 1


@family.register
class Conv2DTranspose(ConvTranspose, built_in=True):
    """Enlarges images by learned filters, as a decoder does: the transpose of `Conv2D`.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, filters)` out.
    The kernel is `(*kernel_size, filters, channels)`.

    >>> layer = layers.Conv2DTranspose(4, 3, strides=2, padding="same")
    >>> tuple(layer(np.ones((1, 7, 7, 8))).shape)
    (1, 14, 14, 4)
    """

    rank = 2


@family.register
class Conv3DTranspose(ConvTranspose, built_in=True):
    """Enlarges volumes by learned filters: the transpose of `Conv3D`.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, *new_sizes, filters)` out.

    >>> tuple(layers.Conv3DTranspose(2, 2, strides=2)(np.ones((1, 3, 3, 3, 4))).shape)
    (1, 6, 6, 6, 2)
    """

    rank = 3

    # Keras has `data_format` before `output_padding` in this class alone.
    def __init__(
        self,
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        data_format: str | None = None,
        output_padding: Ints | None = None,
        dilation_rate: Ints = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            filters, kernel_size, strides, padding, output_padding, data_format, dilation_rate,
            activation, use_bias, kernel_initializer, bias_initializer, kernel_regularizer,
            bias_regularizer, activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip


Convolution1DTranspose = Conv1DTranspose
Convolution2DTranspose = Conv2DTranspose
Convolution3DTranspose = Conv3DTranspose


def Deconv2D(*args: Any, **kwargs: Any) -> Conv2DTranspose:
    """`Conv2DTranspose` until Keras 2.3. There, a second and a third number were the window."""
    if len(args) == 3 and all(map(checks.is_int, args)):
        return Conv2DTranspose(args[0], args[1], nb_col=args[2], **kwargs)  # type: ignore[call-arg]
    return Conv2DTranspose(*args, **kwargs)


Deconvolution2D = Deconv2D
