"""Borders and patches."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.errors import WrongTypeError
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.graph.tracing import kept_whole
from kerasish.ops import creation, elementwise, windows
from kerasish.ops.arguments import on_axis, one_size
from kerasish.ops.image.pixels import as_batch, as_intensities, stored_as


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
    """Cuts edges off. For each axis, give two of its two croppings and its target size.

    >>> images = np.ones((8, 8, 3))
    >>> tuple(ops.image.crop_images(images, 1, 2, target_height=4, target_width=5).shape)
    (4, 5, 3)
    """
    owner = "crop_images"
    x, restore = as_batch(owner, images, data_format)
    _, height, width, _ = x.shape
    top, bottom = _margins(
        owner, "height", height, -1, (top_cropping, bottom_cropping, target_height)
    )
    left, right = _margins(owner, "width", width, -1, (left_cropping, right_cropping, target_width))
    return restore(x[:, top : height - bottom, left : width - right])


def _patch_geometry(owner: str, size: Any, strides: Any, ranks: tuple = (2, 3)) -> tuple:
    rank = len(size) if isinstance(size, list | tuple) else checks.is_int(size) and ranks[0]
    if rank not in ranks:
        counts = " or ".join(map(str, ranks))
        raise WrongTypeError(f"{owner}: got size={size!r}, expected an int or {counts} ints.")
    size = checks.integers(owner, "size", size, rank)
    return size, checks.integers(owner, "strides", size if strides is None else strides, rank)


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

    >>> tuple(ops.image.extract_patches(np.ones((1, 8, 8, 3)), 4).shape)
    (1, 2, 2, 48)
    """
    owner = "extract_patches"
    size, strides = _patch_geometry(owner, size, strides)
    rank = len(size)
    rates = checks.integers(owner, "dilation_rate", dilation_rate, rank)
    padding = checks.choice(owner, "padding", padding, ("valid", "same"))
    x, restore = as_batch(owner, images, data_format, rank)
    spans = windows.spans(size, rates)
    amounts = windows.padding_amounts(owner, x.shape[1:-1], spans, strides, padding)
    if padding == "same":
        x = kernels.pad(x, [(0, 0), *amounts, (0, 0)], 0)
    for i in reversed(range(rank)):  # Each axis becomes two: the patch, and the place in it.
        x = windows.framed(owner, x, i + 1, size[i], strides[i], rates[i])
    x = kernels.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))
    return restore(kernels.reshape(x, (*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :]))))


def extract_patches_3d(
    volumes: Any,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """`extract_patches`, where one int as `size` means a cube."""
    size, strides = _patch_geometry("extract_patches_3d", size, strides, (3,))
    return extract_patches(volumes, size, strides, dilation_rate, padding, data_format)


def pasted(patches: Tensor, size: tuple, strides: tuple, rates: tuple) -> Tensor:
    """The sum of a channels-last batch of flattened patches, each at its place."""
    rank, channels = len(size), patches.shape[-1] // math.prod(size)
    x = kernels.reshape(patches, (*patches.shape[:-1], *size, channels))
    pairs = [axis for i in range(1, rank + 1) for axis in (i, i + rank)]
    x = kernels.transpose(x, (0, *pairs, x.ndim - 1))
    for i in range(rank):
        x = windows.overlap_added(x, i + 1, strides[i], rates[i])
    return x


@op
def reconstruct_patches(
    patches: Any,
    size: Any,
    output_size: Any = None,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The inverse of `extract_patches`. `reduction` is "mean" or "sum", for where patches overlap.

    `output_size` is that of the images. With "valid" padding it may be left out.
    """
    owner = "reconstruct_patches"
    size, strides = _patch_geometry(owner, size, strides)
    same = checks.choice(owner, "padding", padding, ("valid", "same")) == "same"
    averages = checks.choice(owner, "reduction", reduction, ("mean", "sum")) == "mean"
    if (output_size is not None or same) and not isinstance(output_size, list | tuple):
        raise WrongTypeError(f"{owner}: got output_size={output_size!r}, expected a tuple.")
    x, restore = as_batch(owner, patches, data_format, len(size))
    grid, area, rates = tuple(x.shape[1:-1]), math.prod(size), (1,) * len(size)
    if x.shape[-1] % area:
        raise ValueError(f"{owner}: got {x.shape[-1]} values a patch, not a multiple of {area}.")
    if any(step > n for step, n in zip(strides, size, strict=True)):
        raise checks.refuse(owner, "strides", strides, f"at most size={size}, which leaves no gap")
    if strides == size:
        y = pasted(x, size, strides, rates)
    else:
        y = pasted(as_intensities(x), size, strides, rates)
        if averages:
            counts = pasted(creation.ones((1, *grid, area)), size, strides, rates)
            y = elementwise.divide(y, counts)
        y = stored_as(y, kernels.dtype(x))
    if output_size is not None:
        wanted = checks.integers(owner, "output_size", output_size, len(size))
        found = windows.output_sizes(owner, wanted, size, strides, padding)
        if found != grid or (not same and wanted != tuple(y.shape[1:-1])):
            expected = f"what {grid} patches cover, and not {found}"
            raise checks.refuse(owner, "output_size", output_size, expected)
        for axis, n in enumerate(wanted, 1):
            start = (y.shape[axis] - n) // 2
            y = on_axis(y, axis, slice(start, start + n))
    return restore(y)
