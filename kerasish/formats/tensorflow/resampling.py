"""Resizing as TensorFlow 1 did it, and pooling as Theano did."""

from collections.abc import Sequence

import numpy as np

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.tensors.convert import as_tensor


def resize(
    images: Tensor, size: Sequence[int], nearest: bool, align_corners: bool, half_pixel: bool
) -> Tensor:
    """Of channels-last images. With neither flag, pixel 0 stays on pixel 0."""
    images = images if nearest else ops.cast(images, "float32")
    for axis, new in enumerate(size, 1):
        old = images.shape[axis]
        scale = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
        places = (np.arange(new, dtype="float32") + 0.5 * half_pixel) * scale
        if nearest:
            picked = np.minimum(np.floor(places + 0.5 * align_corners), old - 1)
            images = ops.take(images, picked.astype("int32"), axis)
            continue
        places = np.clip(places - 0.5 * half_pixel, 0, old - 1)
        low, high = (ops.take(images, f(places).astype("int32"), axis) for f in (np.floor, np.ceil))
        share = as_tensor((places % 1).reshape(-1, *[1] * (3 - axis)), "float32")
        images = low + (high - low) * share
    return images


def corner_upsampling(x: Tensor, factors: Sequence[int], data_format: str | None) -> Tensor:
    if data_format == "channels_first":
        return ops.moveaxis(corner_upsampling(ops.moveaxis(x, 1, -1), factors, None), -1, 1)
    size = [old * factor for old, factor in zip(x.shape[1:3], factors, strict=True)]
    return resize(x, size, nearest=False, align_corners=False, half_pixel=False)


def padded_pool(
    x: Tensor,
    pads: Sequence[Sequence[int]],
    sizes: Sequence[int],
    strides: Sequence[int],
    average: bool,
    data_format: str,
) -> Tensor:
    """Pooling over windows that reach `pads` past the edges, where nothing counts."""
    none = (0, 0)
    widths = [none, none, *pads] if data_format == "channels_first" else [none, *pads, none]
    window = sizes, strides, "valid", data_format
    if not average:
        return ops.max_pool(ops.pad(x, widths, "constant", float("-inf")), *window)
    sums, counts = (ops.average_pool(ops.pad(y, widths), *window) for y in (x, ops.ones_like(x)))
    return sums / counts
