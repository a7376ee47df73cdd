"""Layers that spread an image's values over their whole range."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.colors import BYTES
from kerasish.layers.preprocessing.image_layer import (
    ImageLayer,
    Transformation,
    checked_range,
    rescaled,
)
from kerasish.tensors.convert import as_tensor


def _histograms(ids: Tensor, count: int, bins: int) -> Tensor:
    """`(count, bins)`, from each value's place among those."""
    ids = ops.ravel(ids)
    return ops.reshape(ops.segment_sum(ops.ones_like(ids), ids, count * bins), (count, bins))


@family.register
class AutoContrast(ImageLayer, built_in=True):
    """Stretches each channel of each image to fill `value_range`. A constant one stays.

    >>> layers.AutoContrast((0, 1))(np.array([[[0.25], [0.5], [0.75]]])).tolist()
    [[[0.0], [0.5], [1.0]]]
    """

    def __init__(self, value_range: Sequence[float] = BYTES, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = checked_range(self, value_range)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        least = ops.min(images, (1, 2), True)
        spread = ops.max(images, (1, 2), True) - least
        shares = (images - least) / ops.where(spread > 0, spread, 1)
        return ops.where(spread > 0, rescaled(shares, (0, 1), self.value_range), images)


@family.register
class Equalization(ImageLayer, built_in=True):
    """Spreads each channel's values so that their histogram becomes flat.

    As in Keras, a batch has one histogram for each channel, and nothing is done in inference.

    Args:
        bins: The number of bars in a histogram.

    >>> layers.Equalization()(np.array([[[10.0], [20.0], [30.0], [200.0]]])).tolist()
    [[[0.0], [85.0], [170.0], [255.0]]]
    """

    _acts_in_inference = False

    def __init__(
        self,
        value_range: Sequence[float] = BYTES,
        bins: int = 256,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.value_range = checked_range(self, value_range)
        self.bins = checks.integer(self, "bins", bins)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        bins, channels = self.bins, images.shape[-1]
        levels = rescaled(images, self.value_range, BYTES) * (bins - 1) / 255
        ids = ops.cast(ops.clip(levels, 0, bins - 1), "int64") + ops.arange(channels) * bins
        totals = ops.cumsum(_histograms(ids, channels, bins), 1)
        first = ops.min(ops.where(totals > 0, totals, totals[:, -1:]), 1, True)
        rest = totals[:, -1:] - first
        table = ops.round(ops.cast(totals - first, "float64") * 255 / ops.maximum(rest, 1))
        table = ops.cast(rescaled(table, BYTES, self.value_range), self._kerasish_inner_dtype)
        return ops.where(rest[:, 0] > 0, ops.take(table, ids), images)


@family.register
class ContrastLimitedAdaptiveHistogramEqualization(ImageLayer, built_in=True):
    """CLAHE: equalizes each tile of each channel, and blends neighbouring tiles' results.

    Args:
        clip_limit: How many times the mean a bar of a histogram may be. 0 is no limit.
        tile_grid_size: The number of tiles down and across.

    >>> layer = layers.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2))
    >>> tuple(layer(np.arange(256.0).reshape(1, 16, 16, 1)).shape)
    (1, 16, 16, 1)
    """

    def __init__(
        self,
        value_range: Sequence[float] = BYTES,
        clip_limit: float = 4.0,
        tile_grid_size: Sequence[int] = (8, 8),
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.value_range = checked_range(self, value_range)
        self.clip_limit = checks.number(self, "clip_limit", clip_limit)
        self.tile_grid_size = checks.integers(self, "tile_grid_size", tile_grid_size, 2)

    def _tables(self, counts: Tensor, pixels: int) -> Tensor:
        """For each histogram of this many pixels, what each level becomes."""
        if self.clip_limit:
            kept = ops.minimum(counts, self.clip_limit * pixels / 256)
            counts = kept + ops.sum(counts - kept, 1, True) / 256
        totals = ops.cumsum(counts, 1) - counts[:, :1]
        rest = pixels - counts[:, :1]
        return ops.clip(totals * 255 / ops.where(rest == 0, 1, rest), *BYTES)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        (count, *size, channels), dtype = images.shape, self._kerasish_inner_dtype
        grid = self.tile_grid_size
        tile = [-(-int(n) // tiles) for n, tiles in zip(size, grid, strict=True)]
        levels = ops.cast(ops.clip(rescaled(images, self.value_range, BYTES), *BYTES), "int64")
        planes = ops.arange(count)[:, None, None, None] * channels + ops.arange(channels)
        ids = planes * (grid[0] * grid[1] * 256) + levels

        def of_tiles(rows: np.ndarray, columns: np.ndarray) -> Tensor:
            return as_tensor((rows[:, None] * grid[1] + columns)[..., None] * 256, "int64")

        padded, owners, neighbours = ids, [], []
        for axis, (n, tiles, side) in enumerate(zip(map(int, size), grid, tile, strict=True), 1):
            mirrored = np.pad(np.arange(n), (0, tiles * side - n), "symmetric")
            padded = ops.take(padded, mirrored, axis)
            owners.append(np.arange(tiles * side) // side)
            before, share = np.divmod(np.arange(n) / side - 0.5, 1)
            pairs = (before, 1 - share), (before + 1, share)
            neighbours.append([(np.clip(i, 0, tiles - 1), weights) for i, weights in pairs])
        counts = _histograms(padded + of_tiles(*owners), count * channels * grid[0] * grid[1], 256)
        tables = self._tables(ops.cast(counts, dtype), tile[0] * tile[1])
        blend = sum(
            ops.take(tables, ids + of_tiles(rows, columns))
            * as_tensor(np.outer(down, across)[..., None], dtype)
            for rows, down in neighbours[0]
            for columns, across in neighbours[1]
        )
        return rescaled(ops.clip(blend, *BYTES), BYTES, self.value_range)
