"""Pooling over the whole of each spatial axis."""

from typing import Unpack

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.options import LayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Shape, Tensor
from kerasish.layers.core import ReadyLayer
from kerasish.layers.layer import family
from kerasish.layers.masking import masked_mean, spread
from kerasish.layers.shape_checks import check_spatial_rank
from kerasish.ops import windows

__all__ = [
    "GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalAveragePooling3D",
    "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D", "GlobalMaxPool2D",
    "GlobalMaxPool3D", "GlobalMaxPooling1D", "GlobalMaxPooling2D", "GlobalMaxPooling3D",
]  # fmt: skip


class GlobalPooling(ReadyLayer, built_in=True):
    """Reduces `rank` spatial axes to one value for each channel.

    Masked steps are left out, and a sample that has no others gives 0.

    Shapes: `(batch, *sizes, channels)` in, `(batch, channels)` out.

    Args:
        keepdims: Whether the spatial axes stay, with size 1.
    """

    rank: int

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.data_format, self.keepdims = resolve_data_format(self, data_format), bool(keepdims)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        batch, _, channels = windows.split_shape(input_shape, self.data_format)
        sizes = (1,) * self.rank if self.keepdims else ()
        return windows.join_shape(batch, sizes, channels, self.data_format)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> None:
        return None

    def _reduce(self, x: Tensor, axes: tuple[int, ...], mask: Tensor | None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _reduce.")

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        x = windows.to_channels_last(kernels.cast(inputs, self.compute_dtype), self.data_format)
        mask = None if mask is None else spread(self, mask, x)
        y = self._reduce(x, tuple(range(1, self.rank + 1)), mask)
        if self.keepdims:
            return ops.reshape(y, GlobalPooling.compute_output_shape(self, inputs.shape))
        return y


class GlobalAveragePooling(GlobalPooling, built_in=True):
    def _reduce(self, x: Tensor, axes: tuple[int, ...], mask: Tensor | None) -> Tensor:
        if mask is None:
            return kernels.reduce("mean", x, axes, False)
        return ops.squeeze(masked_mean(x, mask, axes), axes)


class GlobalMaxPooling(GlobalPooling, built_in=True):
    def _reduce(self, x: Tensor, axes: tuple[int, ...], mask: Tensor | None) -> Tensor:
        if mask is None:
            return kernels.reduce("max", x, axes, False)
        peak = ops.max(ops.where(mask, x, float("-inf")), axes)
        return ops.where(ops.any(mask, axes), peak, 0)


@family.register
class GlobalAveragePooling1D(GlobalAveragePooling, built_in=True):
    """The mean over all steps. Masked steps are left out, and a sample with no others gives 0.

    Shapes: `(batch, steps, channels)` in, `(batch, channels)` out.

    >>> x = np.array([[[1.0], [3.0], [0.0]]])
    >>> layers.GlobalAveragePooling1D()(layers.Masking()(x)).tolist()
    [[2.0]]
    """

    rank = 1
    supports_masking = True  # As in Keras. Every global pooling uses a mask, and none hands it on.


@family.register
class GlobalAveragePooling2D(GlobalAveragePooling, built_in=True):
    """The mean of each channel over the whole image.

    Shapes: `(batch, height, width, channels)` in, `(batch, channels)` out.

    >>> layers.GlobalAveragePooling2D()(np.arange(4.0).reshape(1, 2, 2, 1)).tolist()
    [[1.5]]
    """

    rank = 2


@family.register
class GlobalAveragePooling3D(GlobalAveragePooling, built_in=True):
    """The mean of each channel over the whole volume.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, channels)` out.

    >>> tuple(layers.GlobalAveragePooling3D(keepdims=True)(np.ones((2, 4, 4, 4, 3))).shape)
    (2, 1, 1, 1, 3)
    """

    rank = 3


@family.register
class GlobalMaxPooling1D(GlobalMaxPooling, built_in=True):
    """The largest value over all steps, of those that are not masked.

    Shapes: `(batch, steps, channels)` in, `(batch, channels)` out.

    >>> layers.GlobalMaxPooling1D()(np.array([[[1.0, 5.0], [3.0, 2.0]]])).tolist()
    [[3.0, 5.0]]
    """

    rank = 1


@family.register
class GlobalMaxPooling2D(GlobalMaxPooling, built_in=True):
    """The largest value of each channel in the whole image.

    Shapes: `(batch, height, width, channels)` in, `(batch, channels)` out.

    >>> layers.GlobalMaxPooling2D()(np.arange(4.0).reshape(1, 2, 2, 1)).tolist()
    [[3.0]]
    """

    rank = 2


@family.register
class GlobalMaxPooling3D(GlobalMaxPooling, built_in=True):
    """The largest value of each channel in the whole volume.

    Shapes: `(batch, depth, height, width, channels)` in, `(batch, channels)` out.

    >>> tuple(layers.GlobalMaxPooling3D()(np.ones((2, 4, 4, 4, 3))).shape)
    (2, 3)
    """

    rank = 3


GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalMaxPool3D = GlobalMaxPooling3D
