"""The functions of `tf.image` that change each pixel's values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Tensor
from kerasish.data.dataset.elements import for_user
from kerasish.formats.tensorflow.functions import tensor
from kerasish.tensorflow.tensors import operation
from kerasish.tensors.convert import as_array

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue", "adjust_saturation",
    "convert_image_dtype", "grayscale_to_rgb", "hsv_to_rgb", "per_image_standardization",
    "rgb_to_grayscale", "rgb_to_hsv", "rgb_to_yuv", "yuv_to_rgb",
]  # fmt: skip
_image = operation("image")
ONLY_IN_ARRAYS = "uint16", "uint32", "uint64"  # A tensor holds them as signed integers.
_TO_YUV = (
    (0.299, -0.14714119, 0.61497538),
    (0.587, -0.28886916, -0.51496512),
    (0.114, 0.43601035, -0.10001026),
)


def images_of(owner: str, images: Any, channels: int | None = None, least_rank: int = 3) -> Tensor:
    x = tensor(images)
    if x.ndim < least_rank or channels not in (None, x.shape[-1]):
        raise ValueError(
            f"tf.image.{owner}: got shape {tuple(x.shape)}, expected (..., height, width, "
            f"{channels or 'channels'}). A grayscale image needs a channel axis too."
        )
    return x


def converted(x: Tensor, dtype: str, saturate: bool = False, old: str | None = None) -> Tensor:
    if (old := old or kernels.dtype(x)) == dtype:
        return x
    if {old, dtype} & {"bool", "string"}:
        raise TypeError(f"tf.image: got {old} to convert to {dtype}, expected floats or integers.")
    if old == "int32":
        raise TypeError(
            "tf.image: got an int32 image, whose range is unclear, since a tensor holds uint16 as "
            "int32 too. Call convert_image_dtype right after decoding, or cast and divide."
        )
    if dtype in dtypes.FLOATS:
        x = ops.cast(x, dtype)
        return x if old in dtypes.FLOATS else x * (1 / np.iinfo(old).max)
    least, greatest = dtypes.exact_range(dtype)
    if old in dtypes.FLOATS:
        x = x * (greatest + 0.5)
    elif (levels := np.iinfo(old).max + 1) > greatest + 1:
        x = ops.cast(x, "int64") // (levels // (greatest + 1))
    else:
        x = ops.cast(x, "int64") * ((greatest + 1) // levels)
    if saturate:
        x = ops.clip(ops.cast(x, "float64") if greatest > 1 << 24 else x, least, greatest)
    return ops.cast(x, dtype)


@operation("image", "convert_image_dtype")
def _convert(image: Any, dtype: str, saturate: bool = False, old: str | None = None) -> Tensor:
    return converted(tensor(image), dtype, saturate, old)


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: Any = None) -> Any:
    """Casts and scales: floats run from 0 to 1, and integers from 0 to their greatest."""
    dtype = dtypes.standardize_dtype(dtype)
    is_wide = isinstance(image, np.ndarray) and image.dtype.name in ONLY_IN_ARRAYS
    result = _convert(image, dtype, saturate, *[image.dtype.name] if is_wide else [])
    return for_user(as_array(result).astype(dtype)) if dtype in ONLY_IN_ARRAYS else result


vars(convert_image_dtype)["_kerasish_tensorflow"] = (
    "image.convert_image_dtype"  # For models' files.
)


def _as_floats(x: Tensor, change: Callable[..., Tensor], *numbers: Any) -> Tensor:
    dtype = kernels.dtype(x)
    floats = x if dtype in dtypes.FLOATS else converted(x, "float32")
    numbers = tuple(tensor(number, kernels.dtype(floats)) for number in numbers)
    return converted(change(floats, *numbers), dtype, saturate=True)


@_image
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Adds `delta`, in which an integer image's whole range is 1."""
    return _as_floats(tensor(image), ops.add, delta)


@_image
def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scales each channel about its mean."""

    def change(x: Tensor, factor: Tensor) -> Tensor:
        mean = ops.mean(x, (-3, -2), keepdims=True)
        return (x - mean) * factor + mean

    return _as_floats(images_of("adjust_contrast", images), change, contrast_factor)


@_image
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """`gain * image ** gamma`."""
    return _as_floats(tensor(image), lambda x, gamma, gain: gain * x**gamma, gamma, gain)


@_image
def adjust_saturation(image: Any, saturation_factor: Any) -> Tensor:
    """Multiplies the saturation of RGB pixels, up to a full one."""

    def change(x: Tensor, factor: Tensor) -> Tensor:
        value = ops.max(x, -1, keepdims=True)
        spread = value - ops.min(x, -1, keepdims=True)
        wanted = ops.maximum(ops.minimum(spread * factor, value), 0)
        return value - ops.divide_no_nan(value - x, spread) * wanted

    return _as_floats(images_of("adjust_saturation", image, 3, 1), change, saturation_factor)


def _recolored(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    return ops.reshape(function(ops.reshape(x, (-1, 1, 3)), "channels_last"), x.shape)


@_image
def adjust_hue(image: Any, delta: Any) -> Tensor:
    """Turns the hue of RGB pixels by `delta` of a full turn."""

    def change(x: Tensor, delta: Tensor) -> Tensor:
        least = ops.min(x, -1, keepdims=True)  # HSV holds no negative values.
        hue, *rest = ops.unstack(_recolored(ops.image.rgb_to_hsv, x - least), axis=-1)
        return _recolored(ops.image.hsv_to_rgb, ops.stack([(hue + delta) % 1, *rest], -1)) + least

    return _as_floats(images_of("adjust_hue", image, 3, 1), change, delta)


@_image
def rgb_to_hsv(images: Any) -> Tensor:
    """Of floats from 0 to 1."""
    return _recolored(ops.image.rgb_to_hsv, images_of("rgb_to_hsv", images, 3, 1))


@_image
def hsv_to_rgb(images: Any) -> Tensor:
    """Of floats from 0 to 1."""
    return _recolored(ops.image.hsv_to_rgb, images_of("hsv_to_rgb", images, 3, 1))


def _mixed(owner: str, images: Any, matrix: Any) -> Tensor:
    x = images_of(owner, images, 3, 1)
    return _as_floats(x, ops.matmul, matrix)


@_image
def rgb_to_yuv(images: Any) -> Tensor:
    """Of floats from 0 to 1."""
    return _mixed("rgb_to_yuv", images, _TO_YUV)


@_image
def yuv_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yuv`."""
    return _mixed("yuv_to_rgb", images, np.linalg.inv(_TO_YUV))


@_image
def rgb_to_grayscale(images: Any) -> Tensor:
    """Three channels become one."""
    return _mixed("rgb_to_grayscale", images, [[0.2989], [0.587], [0.114]])


@_image
def grayscale_to_rgb(images: Any) -> Tensor:
    """One channel becomes three."""
    return ops.concatenate([images_of("grayscale_to_rgb", images, 1, 1)] * 3, -1)


@_image
def per_image_standardization(image: Any) -> Tensor:
    """Gives each image a mean of 0 and a variance of 1, in float32."""
    x = ops.cast(images_of("per_image_standardization", image), "float32")
    mean, deviation = (f(x, (-3, -2, -1), keepdims=True) for f in (ops.mean, ops.std))
    return (x - mean) / ops.maximum(deviation, math.prod(x.shape[-3:]) ** -0.5)
