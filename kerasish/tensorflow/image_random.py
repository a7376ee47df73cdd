"""The functions of `tf.image` that draw at random. Each has a twin that takes a pair of seeds."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import ops, random
from kerasish.base import checks
from kerasish.base.seeds import Drawn
from kerasish.base.types import Tensor
from kerasish.data.dataset.passes import mix, operation_seed
from kerasish.formats.tensorflow.functions import ints, tensor
from kerasish.tensorflow import image_colors, io_images
from kerasish.tensorflow.image_colors import convert_image_dtype, images_of
from kerasish.tensorflow.tensors import operation
from kerasish.tensors.convert import as_array

FUNCTIONS: dict[str, Callable[..., Tensor]] = {}


def seed_of_pair(seed: Any) -> Drawn:
    if np.shape(pair := ints(seed)) != (2,):
        raise checks.refuse("A stateless function of tf.image", "seed", pair, "two integers")
    return Drawn(mix(*pair))


def _with_twin(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The last parameter of `function` is `seed`."""
    place = function.__code__.co_argcount - 1
    for prefix, source in (
        ("", lambda seed: operation_seed(ints(seed))),
        ("stateless_", seed_of_pair),
    ):

        @functools.wraps(function)
        def call(*args: Any, seed: Any = None, source: Any = source, **kwargs: Any) -> Tensor:
            return function(*args[:place], seed=source((*args[place:], seed)[0]), **kwargs)

        name = prefix + function.__name__
        FUNCTIONS[name] = operation("image", name)(call)
    return function


def _between(owner: str, low: Any, high: Any, seed: Any, least: float = -np.inf) -> Tensor:
    if not least <= ints(low) <= ints(high):
        raise ValueError(
            f"tf.image.{owner}: got the range {low} to {high}, expected a rising one from "
            f"at least {least}."
        )
    return random.uniform((), low, high, seed=seed)


def _flipped(owner: str, image: Any, axis: int, seed: Any) -> Tensor:
    x = images_of(owner, image)
    return ops.where(
        random.uniform((*x.shape[:-3], 1, 1, 1), seed=seed) < 0.5, ops.flip(x, axis), x
    )


@_with_twin
def random_flip_left_right(image: Any, seed: Any = None) -> Tensor:
    """Mirrors the width of each image, or not."""
    return _flipped("random_flip_left_right", image, -2, seed)


@_with_twin
def random_flip_up_down(image: Any, seed: Any = None) -> Tensor:
    """Mirrors the height of each image, or not."""
    return _flipped("random_flip_up_down", image, -3, seed)


@_with_twin
def random_crop(value: Any, size: Any, seed: Any = None) -> Tensor:
    """A part of shape `size`, which has a size for every axis."""
    x, size = tensor(value), ints(size)
    if len(size) != x.ndim or any(
        not 0 <= new <= old for old, new in zip(x.shape, size, strict=True)
    ):
        raise checks.refuse("tf.image.random_crop", "size", size, f"one within {tuple(x.shape)}")
    draws = random.randint((x.ndim,), 0, 1 << 30, seed=seed)
    for axis, (old, new) in enumerate(zip(x.shape, size, strict=True)):
        if new != old:
            x = ops.take(x, ops.arange(new) + draws[axis] % (old - new + 1), axis)
    return x


@_with_twin
def random_brightness(image: Any, max_delta: Any, seed: Any = None) -> Tensor:
    """`adjust_brightness` by up to `max_delta` either way. A batch gets one draw."""
    return image_colors.adjust_brightness(
        image, _between("random_brightness", -max_delta, max_delta, seed)
    )


@_with_twin
def random_hue(image: Any, max_delta: Any, seed: Any = None) -> Tensor:
    """`adjust_hue` by up to `max_delta` either way, which is at most 0.5."""
    return image_colors.adjust_hue(image, _between("random_hue", -max_delta, max_delta, seed, -0.5))


@_with_twin
def random_contrast(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`adjust_contrast` by a factor from `lower` to `upper`."""
    return image_colors.adjust_contrast(image, _between("random_contrast", lower, upper, seed, 0))


@_with_twin
def random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`adjust_saturation` by a factor from `lower` to `upper`."""
    return image_colors.adjust_saturation(
        image, _between("random_saturation", lower, upper, seed, 0)
    )


def adjust_jpeg_quality(
    image: Any, jpeg_quality: Any, dct_method: str = "", name: Any = None
) -> Tensor:
    """One image, after it has been stored as a JPEG of that quality."""
    encoded = io_images.encode_jpeg(convert_image_dtype(image, "uint8", True), quality=jpeg_quality)
    decoded = io_images.decode_jpeg(encoded, dct_method=dct_method)
    return convert_image_dtype(decoded, as_array(image).dtype, True)


@_with_twin
def random_jpeg_quality(
    image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any = None
) -> Tensor:
    """`adjust_jpeg_quality` with a quality from the first up to, and without, the second."""
    return adjust_jpeg_quality(
        image, random.randint((), min_jpeg_quality, max_jpeg_quality, seed=seed)
    )
