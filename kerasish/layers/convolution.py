"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.settings import resolve_data_format
from kerasish.base import checks
from kerasish.base.types import Activation, Identifier, Shape, Tensor
from kerasish.layers.core import KernelLayer, add_named_weight
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size, check_spatial_rank, wrong_shape
from kerasish.ops import windows

__all__ = ["Conv2D", "Convolution2D"]

Ints = int | Sequence[int]


class Conv(KernelLayer):
    """Slides `filters` learned windows over `rank` spatial axes.

    Shapes: `(batch, *sizes, channels)` in, `(batch, *new_sizes, filters)` out.

    Args:
        filters: The number of output channels.
        kernel_size: The window's size: one int, or one for each axis. So are `strides` and
            `dilation_rate`.
        padding: "valid" for none, or "same" for output sizes of `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first".
        groups: Splits the channels and the filters into so many separate convolutions.
    """

    rank: int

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
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activation, use_bias, kernel_initializer, bias_initializer, kernel_regularizer,
            bias_regularizer, activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self.filters = checks.integer(self, "filters", filters)
        self.kernel_size = checks.integers(self, "kernel_size", kernel_size, self.rank)
        self.strides = checks.integers(self, "strides", strides, self.rank)
        self.dilation_rate = checks.integers(self, "dilation_rate", dilation_rate, self.rank)
        paddings = ("valid", "same", "causal")[: 3 if self.rank == 1 else 2]
        self.padding = checks.choice(self, "padding", padding, paddings)
        self.data_format = resolve_data_format(self, data_format)
        self.groups = checks.integer(self, "groups", groups)
        if self.filters % self.groups:
            raise checks.refuse(self, "filters", filters, f"a multiple of groups={groups}")

    def _channels(self, input_shape: Shape, built: int | None) -> int:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        axis = -1 if self.data_format == "channels_last" else 1
        channels = check_size(self, input_shape, axis, built)
        if channels % self.groups:
            raise wrong_shape(self, input_shape, f"channels in a multiple of groups={self.groups}")
        return channels

    def build(self, input_shape: Shape) -> None:
        depth = self._channels(input_shape, None) // self.groups
        self.kernel = add_named_weight(self, "kernel", (*self.kernel_size, depth, self.filters))
        self.bias = add_named_weight(self, "bias", (self.filters,)) if self.use_bias else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._channels(input_shape, self.kernel.shape[-2] * self.groups if self.built else None)
        batch, sizes, _ = windows.split_shape(input_shape, self.data_format)
        spans = windows.spans(self.kernel_size, self.dilation_rate)
        sizes = windows.output_sizes(self, sizes, spans, self.strides, self.padding)
        return windows.join_shape(batch, sizes, self.filters, self.data_format)

    def _convolve(self, inputs: Tensor) -> Tensor:
        geometry = self.strides, self.padding, self.data_format, self.dilation_rate
        return ops.conv(inputs, self.kernel, *geometry, bias=self.bias)

    def call(self, inputs: Tensor) -> Tensor:
        return self._activate(self._convolve(inputs))


@family.register
class Conv2D(Conv):
    """A convolution over height and width. `Conv` describes the arguments."""

    rank = 2


Convolution2D = Conv2D
