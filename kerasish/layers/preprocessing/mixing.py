"""Layers that make each image of several in its batch, and mix their labels to match."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest
from kerasish.base.errors import describe
from kerasish.base.options import ImageLayerOptions, LayerOptions
from kerasish.base.types import Nest, Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.augmentation import Augmentation, Draws, Factor, checked_bounds
from kerasish.layers.preprocessing.filters import rectangles
from kerasish.layers.preprocessing.image_layer import BOXES, LABELS, Transformation, images_of
from kerasish.ops.windows import to_channels_last
from kerasish.tensors import batch
from kerasish.tensors.convert import as_array, as_tensor


def _is_float(x: Tensor) -> bool:
    return dtypes.standardize_dtype(x.dtype) in dtypes.FLOATS


def blended(parts: Sequence[Tensor], shares: Sequence[Any]) -> Tensor:
    """A weighted sum. Integers are classes, of which the one with the greatest share wins."""
    dtype = parts[0].dtype if _is_float(parts[0]) else "float32"
    shape = (-1, *[1] * (parts[0].ndim - 1))
    weights = [ops.reshape(ops.cast(share, dtype), shape) for share in shares]
    if _is_float(parts[0]):
        return sum(x * weight for x, weight in zip(parts, weights, strict=True))
    votes = [blended([ops.cast(x == y, dtype) for y in parts], shares) for x in parts]
    return ops.take_along_axis(ops.stack(parts), ops.argmax(ops.stack(votes), 0)[None], 0)[0]


class Mixer(Augmentation, built_in=True):
    """By default each image has one partner, and keeps the share "mix_weight" of itself."""

    _moves_pixels = True

    def call(self, inputs: Nest, training: bool = True) -> Nest:
        use = type(self).__name__
        if not training or (whole := batch.whole_batch(use, inputs)) is inputs:
            return super().call(inputs, training)
        with batch.undivided():  # A row's partner may be another process's.
            mixed = super().call(whole, training)
        like = images_of(inputs)
        return nest.map_leaves(
            lambda y: batch.own_rows(use, y, like) if kernels.is_tensor(y) and y.ndim else y, mixed
        )

    def _sources(self, how: Transformation) -> np.ndarray:
        """`(parts, batch)`: the rows that each image is made of."""
        partners = as_array(how["permutation_order"])
        return np.stack([np.arange(len(partners)), partners])

    def _shares(self, how: Transformation) -> Sequence[np.ndarray]:
        own = np.ravel(as_array(how["mix_weight"]))
        return own, 1 - own

    def _parts(self, name: str, x: Tensor, how: Transformation) -> list[Tensor]:
        sources = self._sources(how)
        self._check_rows(name, x, sources.shape[1])
        return [ops.take(x, rows, 0) for rows in sources]

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._images(masks, how)

    def _labels(self, labels: Any, how: Transformation) -> Any:
        labels = as_tensor(labels)
        if not _is_float(labels):
            if ops.any((labels != 0) & (labels != 1)):
                raise ValueError(
                    f"{describe(self)}: got class ids as labels, expected one-hot rows or floats, "
                    "which can be mixed. Pass ops.one_hot(labels, num_classes)."
                )
            labels = ops.cast(labels, self._kerasish_inner_dtype)
        return blended(self._parts(LABELS, labels, how), self._shares(how))

    def _box_count(self, count: int | None) -> None:
        return None  # It grows in training only.


@family.register
class MixUp(Mixer, built_in=True):
    """Blends each image with another of its batch while training, and their labels to match.

    Pass a dict of "images" and one-hot "labels". An image gets the boxes of both.

    Args:
        alpha: The shares come from Beta(alpha, alpha), so a greater one mixes more.

    >>> mixed = layers.MixUp()({"images": np.ones((4, 8, 8, 3)), "labels": np.eye(4)})
    >>> print(ops.convert_to_numpy(mixed["labels"]).sum(1).round(3))
    [1. 1. 1. 1.]
    """

    def __init__(
        self,
        alpha: float = 0.2,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        self.alpha = checks.positive(self, "alpha", alpha)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        shares = draws.beta(self.alpha, self.alpha, shape[0])
        return {"mix_weight": shares, "permutation_order": draws.permutation(shape[0])}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return blended(self._parts("images", images, how), self._shares(how))

    def _boxes(self, corners: Tensor, labels: Tensor, how: Transformation) -> tuple[Tensor, Tensor]:
        corners, labels = (
            ops.concatenate(self._parts(BOXES, x, how), 1) for x in (corners, labels)
        )
        return corners, labels


@family.register
class CutMix(Mixer, built_in=True):
    """Pastes a rectangle of another image into each while training, and mixes their labels.

    Pass a dict of "images" and one-hot "labels". It takes no boxes.

    Args:
        factor: The bounds of alpha, where the shares come from Beta(alpha, alpha). 1 stands for (0,
            1).

    >>> mixed = layers.CutMix()({"images": np.ones((4, 8, 8, 3)), "labels": np.eye(4)})
    >>> print(ops.convert_to_numpy(mixed["labels"]).sum(1).round(3))
    [1. 1. 1. 1.]
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        self.factor = checked_bounds(self, "factor", factor)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        alpha = draws.uniform(*self.factor) + 1e-6
        own = draws.beta(alpha, alpha, shape[0])
        return {
            "mix_weight": own,
            "batch_masks": rectangles(shape, np.sqrt([1 - own] * 2), draws, self.data_format),
            "permutation_order": draws.permutation(shape[0]),
        }

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        inside = to_channels_last(as_tensor(how["batch_masks"], "bool"), self.data_format)
        return ops.where(inside, ops.take(images, how["permutation_order"], 0), images)


@family.register
class Mosaic(Mixer, built_in=True):
    """Joins the corners of four images while training. The top left one is the row's own.

    In a dict, one-hot "labels" are mixed by area, and an image gets the boxes of all four.

    Args:
        offset: The bounds of where they meet, as shares of each side. 0.5 stands for (0, 0.5).

    >>> images = np.arange(4.0).reshape(4, 1, 1, 1) * np.ones((8, 8, 1))
    >>> layers.Mosaic()(images)[:, 0, 0, 0].tolist()
    [0.0, 1.0, 2.0, 3.0]
    """

    def __init__(
        self,
        offset: Factor = (0.25, 0.75),
        seed: int | None = None,
        bounding_box_format: str | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        formats = {"bounding_box_format": bounding_box_format, "data_format": data_format}
        super().__init__(seed=seed, **formats, **kwargs)
        self.offset = checked_bounds(self, "offset", offset)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        count, size = shape[0], shape[2:0:-1]
        others = draws.integers(max(count, 1), size=(count, 3))
        return {
            "permutation_order": np.column_stack([np.arange(count), others]),
            "mosaic_centers": np.round(draws.uniform(*self.offset, (count, 2)) * size) / size,
        }

    def _sources(self, how: Transformation) -> np.ndarray:
        return as_array(how["permutation_order"]).T

    def _shares(self, how: Transformation) -> Sequence[np.ndarray]:
        x, y = as_array(how["mosaic_centers"]).T
        return x * y, (1 - x) * y, x * (1 - y), (1 - x) * (1 - y)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        count, height, width, channels = images.shape
        left, top = np.round(as_array(how["mosaic_centers"]) * (width, height)).astype(int).T
        is_below, rows = np.divmod(np.arange(height, 2 * height) - top[:, None], height)
        is_right, columns = np.divmod(np.arange(width, 2 * width) - left[:, None], width)
        parts = 2 * is_below[:, :, None] + is_right[:, None]
        sources = self._sources(how)[parts, np.arange(count)[:, None, None]]
        pixels = (sources * height + rows[:, :, None]) * width + columns[:, None]
        return ops.take(ops.reshape(images, (count * height * width, channels)), pixels, 0)

    def _boxes(self, corners: Tensor, labels: Tensor, how: Transformation) -> tuple[Tensor, Tensor]:
        size = self._size_in(how["input_shape"])[::-1]
        starts = as_array(how["mosaic_centers"]) - np.array(
            [[[1, 1]], [[0, 1]], [[1, 0]], [[0, 0]]]
        )
        shifts = as_tensor(np.tile(starts * size, 2)[:, :, None], "float32")
        moved = [
            x + shift for x, shift in zip(self._parts(BOXES, corners, how), shifts, strict=True)
        ]
        return ops.concatenate(moved, 1), ops.concatenate(self._parts(BOXES, labels, how), 1)
