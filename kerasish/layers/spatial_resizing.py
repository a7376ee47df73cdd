"""Layers that crop, pad or enlarge the spatial axes."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import LayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_spatial_rank, wrong_shape
from kerasish.ops import windows

__all__ = [
    "Cropping1D", "Cropping2D", "Cropping3D", "UpSampling1D", "UpSampling2D", "UpSampling3D",
    "ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D",
]  # fmt: skip

Margins = int | Sequence[int] | Sequence[Sequence[int]]


class SpatialResizing(Layer, built_in=True):
    """Changes the size of `rank` spatial axes, and keeps the batch and the channels."""

    rank: int
    _kerasish_keeps_dtype = True

    def __init__(self, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = resolve_data_format(self, data_format)

    def _new_size(self, axis: int, size: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define _new_size.")

    def _resize(self, x: Tensor) -> Tensor:
        """`x` has its channels last."""
        raise NotImplementedError(f"{type(self).__name__} must define _resize.")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        batch, sizes, channels = windows.split_shape(input_shape, self.data_format)
        new = [None if size is None else self._new_size(i, size) for i, size in enumerate(sizes)]
        return windows.join_shape(batch, new, channels, self.data_format)

    def call(self, inputs: Tensor) -> Tensor:
        x = windows.to_channels_last(inputs, self.data_format)
        return windows.from_channels_last(self._resize(x), self.data_format)

    def _checked_margins(self, name: str, value: Margins) -> tuple:
        """A pair of amounts for one axis, or a pair for each of several."""
        if self.rank == 1:
            return checks.integers(self, name, value, 2, least=0)
        axes = tuple(value) if isinstance(value, Iterable) else (value,) * self.rank
        if len(axes) != self.rank:
            expected = f"an int, {self.rank} ints, or {self.rank} pairs of (before, after)"
            raise checks.refuse(self, name, value, expected)
        return tuple(checks.integers(self, name, pair, 2, least=0) for pair in axes)

    def _pairs(self, margins: tuple) -> tuple[tuple[int, int], ...]:
        return (margins,) if self.rank == 1 else margins


class Cropping(SpatialResizing, built_in=True):
    """Cuts off both ends of each spatial axis.

    Args:
        cropping: How much to cut off: one int for all ends, or for each spatial axis an int or a
            pair `(before, after)`.
    """

    def __init__(self, cropping: Margins, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.cropping = self._checked_margins("cropping", cropping)

    def _new_size(self, axis: int, size: int) -> int:
        return size - sum(self._pairs(self.cropping)[axis])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = super().compute_output_shape(input_shape)
        _, sizes, _ = windows.split_shape(shape, self.data_format)
        if any(size is not None and size < 1 for size in sizes):
            raise wrong_shape(self, input_shape, f"more than cropping={self.cropping} removes")
        return shape

    def _resize(self, x: Tensor) -> Tensor:
        pairs = self._pairs(self.cropping)
        return x[:, *(slice(before, -after or None) for before, after in pairs)]


class ZeroPadding(SpatialResizing, built_in=True):
    """Adds zeros at both ends of each spatial axis.

    Args:
        padding: How many zeros to add: one int for all ends, or for each spatial axis an int or a
            pair `(before, after)`.
    """

    def __init__(
        self, padding: Margins = 1, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.padding = self._checked_margins("padding", padding)

    def _new_size(self, axis: int, size: int) -> int:
        return size + sum(self._pairs(self.padding)[axis])

    def _resize(self, x: Tensor) -> Tensor:
        return kernels.pad(x, [(0, 0), *self._pairs(self.padding), (0, 0)], 0)


class UpSampling(SpatialResizing, built_in=True):
    """Repeats each element along each spatial axis.

    Args:
        size: The factor by which it grows: one int, or one for each spatial axis.
    """

    def __init__(
        self,
        size: int | Sequence[int] = 2,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        factors = checks.integers(self, "size", size, self.rank)
        self.size = factors[0] if self.rank == 1 else factors

    def _factor(self, axis: int) -> int:
        return self.size if isinstance(self.size, int) else self.size[axis]

    def _new_size(self, axis: int, size: int) -> int:
        return size * self._factor(axis)

    def _resize(self, x: Tensor) -> Tensor:
        # The gradient of a broadcast would be a sum over scattered axes, which is much slower.
        for axis in range(self.rank, 0, -1):
            shape = (*x.shape[:axis], self._new_size(axis - 1, x.shape[axis]), *x.shape[axis + 1 :])
            x = ops.reshape(ops.stack([x] * self._factor(axis - 1), axis + 1), shape)
        return x


@family.register
class Cropping1D(Cropping, built_in=True):
    """Cuts off the first and the last steps of `(batch, steps, channels)`.

    Args:
        cropping: How many steps to cut off: one int for both ends, or `(before, after)`.

    >>> layers.Cropping1D((1, 2))(np.arange(5.0).reshape(1, 5, 1)).tolist()
    [[[1.0], [2.0]]]
    """

    rank = 1

    def __init__(self, cropping: Margins = (1, 1), **kwargs: Any) -> None:
        super().__init__(cropping, "channels_last", **kwargs)


@family.register
class Cropping2D(Cropping, built_in=True):
    """Cuts off the edges of `(batch, height, width, channels)`.

    >>> tuple(layers.Cropping2D(((1, 1), (0, 4)))(np.ones((1, 8, 8, 3))).shape)
    (1, 6, 4, 3)
    """

    rank = 2

    def __init__(
        self, cropping: Margins = 0, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(cropping, data_format, **kwargs)


@family.register
class Cropping3D(Cropping, built_in=True):
    """Cuts off the faces of `(batch, depth, height, width, channels)`.

    >>> tuple(layers.Cropping3D((0, 1, 2))(np.ones((1, 8, 8, 8, 3))).shape)
    (1, 8, 6, 4, 3)
    """

    rank = 3

    def __init__(
        self, cropping: Margins = 1, data_format: str | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(cropping, data_format, **kwargs)


@family.register
class UpSampling1D(UpSampling, built_in=True):
    """Repeats each step of `(batch, steps, channels)`.

    Args:
        size: How many times each step appears.
        data_format: Not taken.

    >>> layers.UpSampling1D(2)(np.array([[[1.0], [5.0]]])).tolist()
    [[[1.0], [1.0], [5.0], [5.0]]]
    """

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__(size, "channels_last", **kwargs)


@family.register
class UpSampling2D(UpSampling, built_in=True):
    """Enlarges `(batch, height, width, channels)` by whole factors. It has no weights.

    Args:
        interpolation: "nearest" repeats pixels. The others are "bilinear", "bicubic", "lanczos3"
            and "lanczos5".

    >>> layers.UpSampling2D()(np.array([1.0, 5.0]).reshape(1, 1, 2, 1))[0, ..., 0].tolist()
    [[1.0, 1.0, 5.0, 5.0], [1.0, 1.0, 5.0, 5.0]]
    """

    rank = 2

    def __init__(
        self,
        size: int | Sequence[int] = (2, 2),
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(size, data_format, **kwargs)
        methods = "nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"
        self.interpolation = checks.choice(self, "interpolation", interpolation, methods)

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return input_dtypes[0] if self.interpolation == "nearest" else self.compute_dtype

    def _resize(self, x: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return super()._resize(x)
        size = self._new_size(0, x.shape[1]), self._new_size(1, x.shape[2])
        x = ops.cast(x, self.compute_dtype)
        return ops.image.resize(x, size, self.interpolation, data_format="channels_last")


@family.register
class UpSampling3D(UpSampling, built_in=True):
    """Enlarges `(batch, depth, height, width, channels)` by repeating each element.

    >>> tuple(layers.UpSampling3D((1, 2, 2))(np.ones((1, 3, 3, 3, 2))).shape)
    (1, 3, 6, 6, 2)
    """

    rank = 3


@family.register
class ZeroPadding1D(ZeroPadding, built_in=True):
    """Adds steps of zeros around `(batch, steps, channels)`.

    Args:
        padding: How many steps to add: one int for both ends, or `(before, after)`.

    >>> layers.ZeroPadding1D((2, 0))(np.array([[[7.0]]])).tolist()
    [[[0.0], [0.0], [7.0]]]
    """

    rank = 1


@family.register
class ZeroPadding2D(ZeroPadding, built_in=True):
    """Adds a border of zeros to `(batch, height, width, channels)`.

    >>> tuple(layers.ZeroPadding2D(((0, 1), (2, 2)))(np.ones((1, 4, 4, 3))).shape)
    (1, 5, 8, 3)
    """

    rank = 2


@family.register
class ZeroPadding3D(ZeroPadding, built_in=True):
    """Adds a border of zeros to `(batch, depth, height, width, channels)`.

    >>> tuple(layers.ZeroPadding3D(1)(np.ones((1, 2, 4, 4, 3))).shape)
    (1, 4, 6, 6, 3)
    """

    rank = 3
