"""Pooling."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.settings import resolve_data_format
from kerasish.base import checks
from kerasish.base.types import Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_spatial_rank
from kerasish.ops import windows

__all__ = ["MaxPool2D", "MaxPooling2D"]


class Pooling(Layer):
    """Reduces each window over `rank` spatial axes to one value for each channel.

    Args:
        pool_size: The window's size: one int, or one for each axis.
        strides: By default `pool_size`.
        padding: "valid" for none, or "same" for output sizes of `ceil(size / stride)`.
        data_format: "channels_last" or "channels_first".
    """

    rank: int

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pool_size = checks.integers(self, "pool_size", pool_size, self.rank)
        strides = pool_size if strides is None else strides
        self.strides = checks.integers(self, "strides", strides, self.rank)
        self.padding = checks.choice(self, "padding", padding, ("valid", "same"))
        self.data_format = resolve_data_format(self, data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        batch, sizes, channels = windows.split_shape(input_shape, self.data_format)
        sizes = windows.output_sizes(self, sizes, self.pool_size, self.strides, self.padding)
        return windows.join_shape(batch, sizes, channels, self.data_format)


class MaxPooling(Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.max_pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)


@family.register
class MaxPooling2D(MaxPooling):
    """The largest value in each window of an image. `Pooling` describes the arguments."""

    rank = 2


MaxPool2D = MaxPooling2D
