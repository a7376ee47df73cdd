"""Borders and patches."""

import math
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import windows
from kerasish.ops.arguments import on_axis, one_size
from kerasish.ops.image.pixels import as_batch
from kerasish.tensors.convert import as_tensor


def _margins(owner: str, noun: str, size: int, sign: int, given: tuple) -> tuple[int, int]:
    """What an axis gains (`sign` 1) or loses (-1) at each end, from two of those and its target."""
    if sum(value is None for value in given) != 1:
        raise ValueError(
            f"{owner}: got {given} for the two margins and the target {noun}, expected exactly "
            "two of the three."
        )
    before, after, target = given
    if before is None:
        before = sign * (target - size) - after
    elif after is None:
        after = sign * (target - size) - before
    if any(n < 0 for n in (before, after, size + sign * (before + after))):
        raise ValueError(
            f"{owner}: got margins of {int(before)} and {int(after)} for a {noun} of {size}, "
            "expected neither them nor the result to be negative."
        )
    return one_size(before), one_size(after)


@op
def pad_images(
    images: Any,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Adds zeros. For each axis, give two of its two paddings and its target size."""
    owner = "pad_images"
    x, restore = as_batch(owner, images, data_format)
    rows = _margins(owner, "height", x.shape[1], 1, (top_padding, bottom_padding, target_height))
    columns = _margins(owner, "width", x.shape[2], 1, (left_padding, right_padding, target_width))
    return restore(kernels.pad(x, [(0, 0), rows, columns, (0, 0)], 0))


@op
def crop_images(
    images: Any,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """For each axis, give two of its two croppings and its target size."""
    owner = "crop_images"
    x, restore = as_batch(owner, images, data_format)
    _, height, width, _ = x.shape
    top, bottom = _margins(
        owner, "height", height, -1, (top_cropping, bottom_cropping, target_height)
    )
    left, right = _margins(owner, "width", width, -1, (left_cropping, right_cropping, target_width))
    return restore(x[:, top : height - bottom, left : width - right])


@op
@kept_whole("extract_patches")
def extract_patches(
    images: Any,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """What a sliding window sees, flattened into the channels by row, column and channel.

    `strides` defaults to `size`. Three sizes cut patches from volumes.
    """
    owner = "extract_patches"
    rank = 3 if isinstance(size, list | tuple) and len(size) == 3 else 2
    size = checks.integers(owner, "size", size, rank)
    strides = checks.integers(owner, "strides", size if strides is None else strides, rank)
    rates = checks.integers(owner, "dilation_rate", dilation_rate, rank)
    padding = checks.choice(owner, "padding", padding, ("valid", "same"))
    x, restore = as_batch(owner, images, data_format, rank)
    spans = windows.spans(size, rates)
    amounts = windows.padding_amounts(owner, x.shape[1:-1], spans, strides, padding)
    if padding == "same":
        x = kernels.pad(x, [(0, 0), *amounts, (0, 0)], 0)
    for i in reversed(range(rank)):  # Each axis becomes two: the patch, and the place in it.
        starts = np.arange(0, int(x.shape[i + 1]) - spans[i] + 1, strides[i])
        x = on_axis(x, i + 1, as_tensor(starts[:, None] + np.arange(size[i]) * rates[i]))
    x = kernels.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))
    return restore(kernels.reshape(x, (*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :]))))
