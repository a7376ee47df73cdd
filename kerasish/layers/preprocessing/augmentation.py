"""Layers that change images at random while training.

As in Keras, they also do so when they are called outside `fit`, `evaluate` and `predict` with no
`training` given. The few numbers that they need are drawn on the host, so that a seed gives the
same images on every backend.
"""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks, host_random, nest, seeds
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Nest, Tensor
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.image_layer import (
    LAST,
    ImageLayer,
    Transformation,
    checked_pair,
    checked_range,
    images_of,
)
from kerasish.layers.preprocessing.images import Crop
from kerasish.tensors import batch
from kerasish.tensors.convert import as_array, as_tensor

Factor = float | Sequence[float]
Draws = np.random.Generator


def checked_bounds(
    layer: object, name: str, factor: Factor, least: float = 0, most: float = 1
) -> tuple[float, float]:
    """One number goes as far below 0 as above, but not below `least`."""
    first, second = checked_pair(layer, name, factor, least, most)
    if not isinstance(factor, list | tuple):
        return float(max(0 - abs(first), least)), abs(first)
    return min(first, second), max(first, second)


def chosen_by(bounds: Sequence[float], count: int, draws: Draws) -> np.ndarray:
    """Which images to change, each with a probability between the bounds."""
    return draws.random(count) < draws.uniform(bounds[0], bounds[1], count)


class Augmentation(ImageLayer, built_in=True):
    """A subclass draws a transformation, under Keras's keys, and says how it changes a batch."""

    _acts_in_inference = False
    _draws_for_each_row = True

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed, self.seed_generator = seed, seeds.SeedGenerator(seed)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        """For `(batch, height, width, channels)`."""
        raise NotImplementedError

    def _one_each(self, values: Any, dtype: str | None = None) -> Tensor:
        return ops.reshape(as_tensor(values, dtype or self._kerasish_inner_dtype), (-1, 1, 1, 1))

    def _where(self, chosen: Any, changed: Tensor, images: Tensor) -> Tensor:
        return ops.where(self._one_each(chosen, "bool"), changed, images)

    def _drawn_for(self, shape: tuple, draws: Draws) -> Transformation:
        """For a shape as the user has it."""
        sizes = (1, *shape)[-4], *self._size_in(shape), shape[self._channel_axis]
        return {"input_shape": shape} | self._draw(sizes, draws)

    def get_random_transformation(
        self, data: Nest, training: bool = True, seed: seeds.Seed = None
    ) -> Transformation:
        """Draws what one call would do to `data`, for the `transform_` methods."""
        if not training:
            return super().get_random_transformation(data)
        seed = seeds.next_seed(self.seed_generator if seed is None else seed)
        return self._drawn_for(tuple(images_of(data).shape), host_random.generator(seed))

    def call(self, inputs: Nest, training: bool = True) -> Nest:
        if not training:
            return self._transformed(inputs, False)
        drawn = self._drawn(inputs)
        return nest.pack(inputs, drawn) if isinstance(inputs, dict) else drawn

    @kept_whole("augmentation")
    def _drawn(self, inputs: Nest) -> Nest:
        """A dict comes back flattened, as the results of a trace's operator are."""

        def augment(seed: int) -> Nest:
            outputs = self._transformed(inputs, True, seeds.Drawn(seed))
            return nest.flatten(outputs) if isinstance(inputs, dict) else outputs

        images = images_of(inputs)
        rows = images if images.ndim == 4 else images[None]
        shape = images.shape if self._draws_for_each_row else ()
        return batch.draw_for_rows(augment, shape, self.seed_generator, rows)


@family.register
class RandomFlip(Augmentation, built_in=True):
    """Mirrors each image with a probability of one half, while training.

    Like all random image layers, it acts in `fit` and in a direct call, but not in `evaluate`, in
    `predict` or with `training=False`. It takes one image, a batch, or a dict of "images" with any
    of "labels", "segmentation_masks" and "bounding_boxes", which it keeps in step.

    Args:
        mode: "horizontal" (left to right), "vertical", or "horizontal_and_vertical" for each of
            them independently.

    >>> images = np.tile([1.0, 2.0], (32, 1)).reshape(32, 1, 2, 1)
    >>> flipped = layers.RandomFlip("horizontal", seed=0)(images)
    >>> sorted(set(map(tuple, flipped[:, 0, :, 0].tolist())))
    [(1.0, 2.0), (2.0, 1.0)]
    """

    _moves_pixels = True

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        modes = "horizontal", "vertical", "horizontal_and_vertical"
        self.mode = checks.choice(self, "mode", mode, modes)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        flips = draws.uniform(-1, 1, (1 + ("and" in self.mode), shape[0])) < 0
        return {"flips": flips.T[:, None, None]}

    def _flips(self, how: Transformation) -> np.ndarray:
        """For each image, whether it is mirrored vertically, and whether horizontally."""
        flips = as_array(how["flips"]).astype(bool)
        return flips.reshape(-1, flips.shape[-1]) & ["vertical" in self.mode, "horiz" in self.mode]

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        for axis, chosen in enumerate(self._flips(how).T, 1):
            if chosen.any():
                images = self._where(chosen, ops.flip(images, axis), images)
        return images

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._images(masks, how)

    def _box_maps(self, how: Transformation) -> np.ndarray:
        flips = self._flips(how)[:, ::-1]
        maps = np.tile(np.eye(3), (len(flips), 1, 1))
        maps[:, :2] *= np.where(flips, -1, 1)[..., None]
        maps[:, :2, 2] = flips * self._size_in(how["input_shape"])[::-1]
        return maps


@family.register
class RandomCrop(Augmentation, Crop, built_in=True):
    """Cuts a window out at a random place, the same for a whole batch.

    In inference, and for images that are too small, it resizes the largest central part that has
    the window's proportions.

    >>> tuple(layers.RandomCrop(24, 24)(np.ones((2, 32, 32, 3))).shape)
    (2, 24, 24, 3)
    """

    _acts_in_inference = True
    _draws_for_each_row = False

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            height=height, width=width, seed=seed, data_format=data_format, name=name, **kwargs
        )

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        room = shape[1] - self.height, shape[2] - self.width
        return {} if min(room) < 0 else {"corner": draws.integers(0, room, endpoint=True).tolist()}

    def _sized(self, images: Tensor, how: Transformation, is_mask: bool) -> Tensor:
        if "corner" in how:
            return self._window(images, *how["corner"])
        return self._fitted(images, is_mask)

    def _view(self, size: np.ndarray, how: Transformation) -> tuple[Any, Any]:
        if "corner" in how:
            return how["corner"], (self.height, self.width)
        return self._fitted_view(size)


@family.register
class RandomBrightness(Augmentation, built_in=True):
    """Adds a random amount to each image while training, and clips it to `value_range`.

    Args:
        factor: The amount's bounds, as shares of `value_range`. 0.2 stands for (-0.2, 0.2).

    >>> layer = layers.RandomBrightness((0.25, 0.25), value_range=(0, 1))
    >>> layer(np.array([[[0.5], [0.9]]])).tolist()
    [[[0.75], [1.0]]]
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.factor = checked_bounds(self, "factor", factor, -1)
        self.value_range = checked_range(self, value_range)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        low, high = self.value_range
        return {"rgb_delta": draws.uniform(*self.factor, (shape[0], 1, 1, 1)) * (high - low)}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return ops.clip(images + self._one_each(how["rgb_delta"]), *self.value_range)


@family.register
class RandomContrast(Augmentation, built_in=True):
    """Scales each image about its channels' means while training, and clips it to `value_range`.

    Args:
        factor: `(lower, upper)` scales by between `1 - lower` and `1 + upper`. One number is both.

    >>> y = layers.RandomContrast(0.5)(np.array([[[90.0], [110.0]]]))
    >>> round(float(ops.mean(y)))  # The mean stays.
    100
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.factor = checked_pair(self, "factor", factor, 0, math.inf)
        if self.factor[0] > 1:
            raise checks.refuse(self, "factor", factor, "a lower bound of at most 1")
        self.value_range = checked_range(self, value_range)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        scales = draws.uniform(1 - self.factor[0], 1 + self.factor[1], (shape[0], 1, 1, 1))
        return {"contrast_factor": scales}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        scales, means = self._one_each(how["contrast_factor"]), ops.mean(images, (1, 2), True)
        return ops.clip((images - means) * scales + means, *self.value_range)


class Warp(Augmentation, built_in=True):
    """Moves each image's pixels by a map of the plane.

    Args:
        fill_mode: What comes in from outside: "reflect", "wrap", "nearest", or "constant" for
            `fill_value`.
        interpolation: "bilinear" or "nearest". Segmentation masks always take the nearest pixel.
        fill_value: What comes in from outside where `fill_mode` is "constant".
    """

    _moves_pixels = True
    _fill_modes: tuple[str, ...] = ("reflect", "wrap", "constant", "nearest")

    def __init__(
        self,
        fill_mode: str,
        interpolation: str,
        seed: int | None,
        fill_value: float,
        data_format: str | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        self.fill_mode = checks.choice(self, "fill_mode", fill_mode, self._fill_modes)
        methods = "nearest", "bilinear"
        self.interpolation = checks.choice(self, "interpolation", interpolation, methods)
        self.fill_value = checks.number(self, "fill_value", fill_value, least=-math.inf)

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        """`(batch, 3, 3)`: from an output's `(x, y, 1)` to its source."""
        raise NotImplementedError

    def _warped(self, images: Tensor, how: Transformation, interpolation: str) -> Tensor:
        maps = as_tensor(self._maps(how, images.shape[1:3]).reshape(-1, 9)[:, :8])
        options = interpolation, self.fill_mode, self.fill_value, LAST
        return ops.image.affine_transform(images, maps, *options)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return self._warped(images, how, self.interpolation)

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._warped(masks, how, "nearest")

    def _box_maps(self, how: Transformation) -> np.ndarray:
        return np.linalg.inv(self._maps(how, self._size_in(how["input_shape"])))


def affine_maps(first_row: tuple, second_row: tuple, about: tuple | None = None) -> np.ndarray:
    """From numbers and arrays of one for each image. `about` is the size whose centre stays."""
    entries = np.broadcast_arrays(*map(np.ravel, (*first_row, *second_row, 0, 0, 1)))
    maps = np.stack(entries, -1).reshape(-1, 3, 3).astype("float64")
    if about is not None:
        centre = (np.array(about[::-1]) - 1) / 2
        maps[:, :2, 2] += centre - maps[:, :2, :2] @ centre
    return maps


@family.register
class RandomRotation(Warp, built_in=True):
    """Turns each image about its centre by a random angle, while training.

    Args:
        factor: The angle's bounds in whole turns, counterclockwise. 0.1 stands for (-0.1, 0.1).

    >>> quarter = layers.RandomRotation((0.25, 0.25), interpolation="nearest")
    >>> quarter(np.array([[1.0, 2.0], [3.0, 4.0]])[..., None])[..., 0].tolist()
    [[2.0, 4.0], [1.0, 3.0]]
    """

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.factor = checked_bounds(self, "factor", factor, -1)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        return {"angle": draws.uniform(*self.factor, shape[0]) * 360}

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        angles = np.radians(as_array(how["angle"]))
        cos, sin = np.cos(angles), np.sin(angles)
        return affine_maps((cos, -sin, 0), (sin, cos, 0), size)


@family.register
class RandomTranslation(Warp, built_in=True):
    """Shifts each image by a random distance, while training.

    Args:
        height_factor: The bounds of the shift down, as shares of the height. 0.1 stands for (-0.1,
            0.1).
        width_factor: The bounds of the shift to the right, as shares of the width. 0.1 stands for
            (-0.1, 0.1).

    >>> layer = layers.RandomTranslation(0, (0.25, 0.25), "constant", "nearest")
    >>> layer(np.array([[1.0, 2.0, 3.0, 4.0]])[..., None])[..., 0].tolist()
    [[0.0, 1.0, 2.0, 3.0]]
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor = checked_bounds(self, "height_factor", height_factor, -1)
        self.width_factor = checked_bounds(self, "width_factor", width_factor, -1)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        down = shape[1] * draws.uniform(*self.height_factor, shape[0])
        right = shape[2] * draws.uniform(*self.width_factor, shape[0])
        return {"translations": np.stack([right, down], -1)}

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        right, down = as_array(how["translations"]).T
        return affine_maps((1, 0, -right), (0, 1, -down))


@family.register
class RandomZoom(Warp, built_in=True):
    """Zooms each image about its centre by a random amount, while training. Its size stays.

    Args:
        height_factor: The bounds of how much more of the height is shown, so that a negative number
            zooms in. 0.1 stands for (-0.1, 0.1).
        width_factor: The bounds of how much more of the width is shown. None keeps the proportions.

    >>> closer = layers.RandomZoom((-0.5, -0.5))
    >>> print(ops.convert_to_numpy(closer(np.array([[[0.0], [10.0], [20.0]]]))).ravel())
    [ 5. 10. 15.]
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor = checked_bounds(self, "height_factor", height_factor, -1)
        self.width_factor = (
            None if width_factor is None else checked_bounds(self, "width_factor", width_factor, -1)
        )

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        height = width = 1 + draws.uniform(*self.height_factor, (shape[0], 1))
        if self.width_factor is not None:
            width = 1 + draws.uniform(*self.width_factor, (shape[0], 1))
        return {"height_zoom": height, "width_zoom": width}

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        height, width = as_array(how["height_zoom"]), as_array(how["width_zoom"])
        return affine_maps((width, 0, 0), (0, height, 0), size)
