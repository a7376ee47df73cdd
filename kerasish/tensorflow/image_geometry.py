"""The functions of `tf.image` that move, cut and resample pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Config, Tensor
from kerasish.base.value_checks import check
from kerasish.formats.tensorflow import resampling
from kerasish.formats.tensorflow.functions import ints, tensor
from kerasish.tensorflow.image_colors import images_of
from kerasish.tensorflow.tensors import operation

__all__ = [
    "ResizeMethod", "central_crop", "crop_and_resize", "crop_to_bounding_box", "extract_patches",
    "flip_left_right", "flip_up_down", "pad_to_bounding_box", "resize", "resize_with_crop_or_pad",
    "resize_with_pad", "rot90", "transpose",
]  # fmt: skip
_image = operation("image")
_LAST: Config = {"data_format": "channels_last"}


class ResizeMethod:
    """The values of `method`.

    >>> import kerasish.tensorflow as tf
    >>> tuple(tf.image.resize(np.ones((4, 4, 3)), (2, 2), tf.image.ResizeMethod.AREA).shape)
    (2, 2, 3)
    """

    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN, MITCHELLCUBIC = (
        "lanczos3",
        "lanczos5",
        "gaussian",
        "mitchellcubic",
    )


_METHODS = [value for name, value in vars(ResizeMethod).items() if name.isupper()]


def _cubic(b: float, c: float) -> Callable[[np.ndarray], np.ndarray]:
    near = 12 - 9 * b - 6 * c, 12 * b + 6 * c - 18, 0, 6 - 2 * b
    far = -b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c
    return lambda d: np.select([d < 1, d < 2], [np.polyval(near, d), np.polyval(far, d)])


# Those that `ops.image.resize` lacks. TensorFlow reads its bicubic weights from a table.
_FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda d: np.where(d < 1.5, np.exp(-2 * d**2), 0),
    "mitchellcubic": _cubic(1 / 3, 1 / 3),
    "bicubic": lambda d: _cubic(0, 0.5)(np.round(d * 1024) / 1024),
}


def _filtered(x: Tensor, size: Any, method: str, antialias: bool) -> Tensor:
    for equation, old, new in zip(
        ("nh,bhwc->bnwc", "nw,bhwc->bhnc"), x.shape[1:3], size, strict=True
    ):
        distances = np.abs((np.arange(new)[:, None] + 0.5) * old / new - (np.arange(old) + 0.5))
        weights = _FILTERS[method](distances / (max(old / new, 1) if antialias else 1))
        x = ops.einsum(equation, tensor(weights / weights.sum(1, keepdims=True), "float32"), x)
    return x


def _resized(owner: str, images: Any, size: Any, method: str, antialias: bool) -> Tensor:
    method = checks.choice(f"tf.image.{owner}", "method", method, _METHODS)
    x, restore = ops.image.pixels.as_batch(f"tf.image.{owner}", tensor(images), "channels_last")
    if min(*size, *x.shape[1:3]) < 1:
        raise ValueError(
            f"tf.image.{owner}: got {tuple(x.shape[1:3])} to resize to {size}, expected no 0."
        )
    if method == "nearest" or (method == "bilinear" and not antialias):
        return restore(resampling.resize(x, size, method == "nearest", False, True))
    x = ops.cast(x, "float32")
    if method in _FILTERS and not (method == "bicubic" and antialias):
        return restore(_filtered(x, size, method, antialias))
    return restore(ops.image.resize(x, size, method, antialias, **_LAST))


def _size_of(owner: str, images: Any) -> tuple[int, int]:
    return tuple(images_of(owner, images).shape[-3:-1])


@_image
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    """To `size`, which is (height, width), or to fit inside it. Only "nearest" keeps the dtype."""
    size = ints(size)
    if np.shape(size) != (2,) or any(isinstance(n, float) and n % 1 for n in size):
        raise checks.refuse("tf.image.resize", "size", size, "two integers: height and width")
    size = [int(n) if isinstance(n, float) else n for n in size]
    if preserve_aspect_ratio:
        old = np.array(_size_of("resize", images), "float32")
        size = np.round((np.array(size, "float32") / old).min() * old).astype(int).tolist()
    return _resized("resize", images, size, method, antialias)


@_image
def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: str = "bilinear",
    antialias: bool = False,
) -> Tensor:
    """Resizes in proportion to fit, and fills the rest with zeros."""
    target = ints([target_height, target_width])
    old, new = (np.array(x, "float32") for x in (_size_of("resize_with_pad", image), target))
    exact = old / (old / new).max()
    inner = _resized("resize_with_pad", image, exact.astype(int).tolist(), method, antialias)
    return pad_to_bounding_box(inner, *((new - exact) / 2).astype(int).tolist(), *target)


@_image
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Puts the image at an offset, among zeros."""
    top, left, height, width = ints([offset_height, offset_width, target_height, target_width])
    return ops.image.pad_images(tensor(image), top, left, None, None, height, width, **_LAST)


@_image
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The part of the target's size at an offset."""
    top, left, height, width = ints([offset_height, offset_width, target_height, target_width])
    return ops.image.crop_images(tensor(image), top, left, None, None, height, width, **_LAST)


@_image
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Cuts or pads each axis evenly at both ends."""
    target = ints([target_height, target_width])
    pairs = list(zip(_size_of("resize_with_crop_or_pad", image), target, strict=True))
    cut = crop_to_bounding_box(
        image, *(max(old - new, 0) // 2 for old, new in pairs), *map(min, pairs)
    )
    return pad_to_bounding_box(cut, *(max(new - old, 0) // 2 for old, new in pairs), *target)


@_image
def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """The middle, with that share of the height and of the width."""
    if not 0 < (share := ints(central_fraction)) <= 1:
        raise checks.refuse("tf.image.central_crop", "central_fraction", share, "above 0, up to 1")
    top, left = (int((n - n * share) / 2) for n in _size_of("central_crop", image))
    return ops.image.crop_images(tensor(image), top, left, top, left, **_LAST)


@_image
def flip_left_right(image: Any) -> Tensor:
    """Mirrors the width."""
    return ops.flip(images_of("flip_left_right", image), -2)


@_image
def flip_up_down(image: Any) -> Tensor:
    """Mirrors the height."""
    return ops.flip(images_of("flip_up_down", image), -3)


@_image
def transpose(image: Any) -> Tensor:
    """Swaps height and width."""
    return ops.swapaxes(images_of("transpose", image), -3, -2)


@_image
def rot90(image: Any, k: Any = 1) -> Tensor:
    """`k` quarter turns counter-clockwise."""
    x, turns = images_of("rot90", image), ints(k) % 4
    x = ops.flip(x, [(-2,), (-3, -2), (-3,)][turns - 1]) if turns else x
    return ops.swapaxes(x, -3, -2) if turns % 2 else x


@_image
def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    """What a sliding window sees, in the channels. Each list is [1, rows, columns, 1]."""
    given = {"sizes": ints(sizes), "strides": ints(strides), "rates": ints(rates)}
    for name, value in given.items():
        if len(value) != 4 or (value[0], value[3]) != (1, 1):
            raise checks.refuse("tf.image.extract_patches", name, value, "[1, rows, columns, 1]")
    x = images_of("extract_patches", images, least_rank=4)
    size, steps, gaps = (tuple(value[1:3]) for value in given.values())
    return ops.image.extract_patches(x, size, steps, gaps, padding, **_LAST)


@_image
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Samples a grid in each box, of the image that its index names.

    A box is top, left, bottom and right, where 0 and 1 are the first and the last pixel.
    """
    owner = "tf.image.crop_and_resize"
    is_linear = checks.choice(owner, "method", method, ("bilinear", "nearest")) == "bilinear"
    x = ops.cast(images_of("crop_and_resize", image, least_rank=4), "float32")
    boxes, which = tensor(boxes, "float32"), tensor(box_indices, "int64")
    if tuple(boxes.shape) != (*which.shape, 4) or which.ndim != 1:
        shapes = tuple(boxes.shape), tuple(which.shape)
        raise ValueError(
            f"{owner}: got boxes and indices of shapes {shapes}, expected (n, 4) and (n,)."
        )
    check((which >= 0) & (which < x.shape[0]), f"{owner}: an index is outside the batch.")
    taps, inside = [], []
    for axis, count in enumerate(checks.integers(owner, "crop_size", ints(crop_size), 2)):
        first, last, end = boxes[:, axis, None], boxes[:, axis + 2, None], x.shape[axis + 1] - 1
        step = (last - first) * end / max(count - 1, 1)
        places = first * end + (ops.arange(count, dtype="float32") if count > 1 else 0.5) * step
        places = places[:, None] if axis else places[:, :, None]
        inside.append((places >= 0) & (places <= end))
        below = ops.floor(places if is_linear else places + 0.5)
        low, high = (ops.clip(kernels.cast(below, "int64") + up, 0, end) for up in (0, 1))
        share = (places - below)[..., None]
        taps.append([(low, 1 - share), (high, share)] if is_linear else [(low, 1)])
    pixels, first_rows = ops.reshape(x, (-1, x.shape[3])), which[:, None, None] * x.shape[1]
    total = sum(
        kernels.take_rows(pixels, (first_rows + row) * x.shape[2] + column) * down * across
        for row, down in taps[0]
        for column, across in taps[1]
    )
    return ops.where((inside[0] & inside[1])[..., None], total, float(extrapolation_value))
