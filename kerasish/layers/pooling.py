"""Pooling over windows."""

from collections.abc import Sequence
from typing import Unpack

from kerasish import ops
from kerasish.backend.interface import Reduction
from kerasish.base import checks
from kerasish.base.options import LayerOptions, NamedLayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Shape, Tensor
from kerasish.layers.core import ReadyLayer
from kerasish.layers.layer import Layer, family
from kerasish.layers.masking import spread
from kerasish.layers.shape_checks import check_spatial_rank
from kerasish.ops import windows

__all__ = [
    "AdaptiveAveragePooling1D", "AdaptiveAveragePooling2D", "AdaptiveAveragePooling3D",
    "AdaptiveMaxPooling1D", "AdaptiveMaxPooling2D", "AdaptiveMaxPooling3D", "AveragePooling1D",
    "AveragePooling2D", "AveragePooling3D", "AvgPool1D", "AvgPool2D", "AvgPool3D", "MaxPool1D",
    "MaxPool2D", "MaxPool3D", "MaxPooling1D", "MaxPooling2D", "MaxPooling3D",
]  # fmt: skip


class Pooling(ReadyLayer, built_in=True):
    """Reduces each window over `rank` spatial axes to one value for each channel.

    Args:
        pool_size: The window's size: one int, or one for each spatial axis.
        strides: How far the window moves at a time. By default `pool_size`, so that windows do not
            overlap.
        padding: "valid" for none, or "same" for output sizes of `ceil(size / stride)`. What lies
            beyond the edges counts in no maximum and no mean.
    """

    rank: int

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Unpack[NamedLayerOptions],
    ) -> None:
        super().__init__(name=name, **kwargs)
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


class MaxPooling(Pooling, built_in=True):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.max_pool(inputs, self.pool_size, self.strides, self.padding, self.data_format)


class AveragePooling(Pooling, built_in=True):
    def call(self, inputs: Tensor) -> Tensor:
        geometry = self.pool_size, self.strides, self.padding, self.data_format
        return ops.average_pool(inputs, *geometry)


class StepPooling(Pooling, built_in=True):
    """Pooling over steps, which treats masked steps as it treats what lies beyond the ends.

    With "valid" padding, a window that has a masked step is masked. With "same", masked steps are
    left out of each window, and a stride of nothing else gives a masked step.
    """

    rank = 1
    supports_masking = True

    def _share(self, chosen: Tensor) -> Tensor:
        """Which share of each window is `chosen`, as `(batch, windows, 1)`."""
        chosen = ops.cast(chosen, self.compute_dtype)[..., None]
        return ops.average_pool(chosen, self.pool_size, self.strides, self.padding, "channels_last")

    def _pool_kept(self, x: Tensor, kept: Tensor, share: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _pool_kept.")

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor | None:
        if mask is None or mask.ndim < 2:
            return mask
        if self.padding == "valid":
            return self._share(ops.logical_not(mask))[..., 0] == 0
        (batch, steps), (stride,) = mask.shape, self.strides
        mask = ops.pad(ops.cast(mask, "bool"), [(0, 0), (0, -steps % stride)])
        return ops.any(ops.reshape(mask, (batch, mask.shape[1] // stride, stride)), -1)

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if mask is None or mask.ndim < 2:
            return super().call(inputs)
        kept = spread(self, mask, windows.to_channels_last(inputs, self.data_format))
        if self.padding == "valid":
            return super().call(inputs)
        kept, share = (
            windows.from_channels_last(x, self.data_format) for x in (kept, self._share(mask))
        )
        return self._pool_kept(inputs, kept, share)


class AdaptivePooling(Layer, built_in=True):
    """Pools `rank` spatial axes of any size to `output_size`.

    Args:
        output_size: One int, or one for each spatial axis. Of `m` windows over `n` places, window
            `i` is from `floor(i * n / m)` to `ceil((i + 1) * n / m)`.
    """

    rank: int
    _reduction: Reduction

    def __init__(
        self,
        output_size: int | Sequence[int],
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = checks.integers(self, "output_size", output_size, self.rank)
        self.data_format = resolve_data_format(self, data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        batch, _, channels = windows.split_shape(input_shape, self.data_format)
        return windows.join_shape(batch, self.output_size, channels, self.data_format)

    def call(self, inputs: Tensor) -> Tensor:
        pool = ops.adaptive_max_pool if self._reduction == "max" else ops.adaptive_average_pool
        return pool(ops.cast(inputs, self.compute_dtype), self.output_size, self.data_format)


class AdaptiveAveragePooling(AdaptivePooling, built_in=True):
    _reduction = "mean"


class AdaptiveMaxPooling(AdaptivePooling, built_in=True):
    _reduction = "max"


@family.register
class MaxPooling1D(StepPooling, MaxPooling, built_in=True):
    """Shortens a sequence to the largest value in each window, for each channel.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, channels)` out. With "valid" padding,
    a window that has a masked step is masked. With "same", masked steps are left out of it.

    >>> layers.MaxPooling1D(2)(np.array([[[1.0], [3.0], [8.0], [4.0]]])).tolist()
    [[[3.0], [8.0]]]
    """

    def _pool_kept(self, x: Tensor, kept: Tensor, share: Tensor) -> Tensor:
        return ops.where(share > 0, MaxPooling.call(self, ops.where(kept, x, float("-inf"))), 0)


@family.register
class MaxPooling2D(MaxPooling, built_in=True):
    """Shrinks images to the largest value in each window, for each channel.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, channels)` out.

    >>> layers.MaxPooling2D(2)(np.arange(16.0).reshape(1, 4, 4, 1))[0, ..., 0].tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """

    rank = 2


@family.register
class MaxPooling3D(MaxPooling, built_in=True):
    """Shrinks volumes to the largest value in each window, for each channel.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, *new_sizes, channels)` out.

    >>> tuple(layers.MaxPooling3D((1, 2, 2))(np.ones((1, 4, 8, 8, 3))).shape)
    (1, 4, 4, 4, 3)
    """

    rank = 3


@family.register
class AveragePooling1D(StepPooling, AveragePooling, built_in=True):
    """Shortens a sequence to the mean of each window, for each channel.

    Shapes: `(batch, steps, channels)` in, `(batch, new_steps, channels)` out. With "valid" padding,
    a window that has a masked step is masked. With "same", masked steps are left out of it.

    >>> layers.AveragePooling1D(2)(np.array([[[1.0], [3.0], [8.0], [4.0]]])).tolist()
    [[[2.0], [6.0]]]
    """

    def _pool_kept(self, x: Tensor, kept: Tensor, share: Tensor) -> Tensor:
        return ops.divide_no_nan(AveragePooling.call(self, ops.where(kept, x, 0)), share)


@family.register
class AveragePooling2D(AveragePooling, built_in=True):
    """Shrinks images to the mean of each window, for each channel.

    Shapes: `(batch, height, width, channels)` in, `(batch, new_height, new_width, channels)` out.

    >>> layers.AveragePooling2D(2)(np.arange(16.0).reshape(1, 4, 4, 1))[0, ..., 0].tolist()
    [[2.5, 4.5], [10.5, 12.5]]
    """

    rank = 2


@family.register
class AveragePooling3D(AveragePooling, built_in=True):
    """Shrinks volumes to the mean of each window, for each channel.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, *new_sizes, channels)` out.

    >>> tuple(layers.AveragePooling3D(2)(np.ones((1, 4, 8, 8, 3))).shape)
    (1, 2, 4, 4, 3)
    """

    rank = 3


@family.register
class AdaptiveMaxPooling1D(AdaptiveMaxPooling, built_in=True):
    """Max-pools a sequence of any length to `output_size` steps.

    >>> layers.AdaptiveMaxPooling1D(2)(np.arange(6.0).reshape(1, 6, 1)).tolist()
    [[[2.0], [5.0]]]
    """

    rank = 1


@family.register
class AdaptiveMaxPooling2D(AdaptiveMaxPooling, built_in=True):
    """Max-pools images of any height and width to `output_size`.

    >>> tuple(layers.AdaptiveMaxPooling2D((2, 3))(np.ones((1, 9, 7, 4))).shape)
    (1, 2, 3, 4)
    """

    rank = 2


@family.register
class AdaptiveMaxPooling3D(AdaptiveMaxPooling, built_in=True):
    """Max-pools volumes of any depth, height and width to `output_size`.

    >>> tuple(layers.AdaptiveMaxPooling3D(2)(np.ones((1, 5, 9, 7, 4))).shape)
    (1, 2, 2, 2, 4)
    """

    rank = 3


@family.register
class AdaptiveAveragePooling1D(AdaptiveAveragePooling, built_in=True):
    """Averages a sequence of any length to `output_size` steps.

    >>> layers.AdaptiveAveragePooling1D(2)(np.arange(4.0).reshape(1, 4, 1)).tolist()
    [[[0.5], [2.5]]]
    """

    rank = 1


@family.register
class AdaptiveAveragePooling2D(AdaptiveAveragePooling, built_in=True):
    """Averages images of any height and width to `output_size`.

    >>> tuple(layers.AdaptiveAveragePooling2D((2, 3))(np.ones((1, 9, 7, 4))).shape)
    (1, 2, 3, 4)
    """

    rank = 2


@family.register
class AdaptiveAveragePooling3D(AdaptiveAveragePooling, built_in=True):
    """Averages volumes of any depth, height and width to `output_size`.

    >>> tuple(layers.AdaptiveAveragePooling3D(2)(np.ones((1, 5, 9, 7, 4))).shape)
    (1, 2, 2, 2, 4)
    """

    rank = 3


AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
AvgPool3D = AveragePooling3D
MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
MaxPool3D = MaxPooling3D
