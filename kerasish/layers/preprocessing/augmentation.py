"""Layers that change images at random while training.

As in Keras, they also do so when they are called outside `fit`, `evaluate` and `predict` with no
`training` given. The few numbers that they need are drawn on the host, so that a seed gives the
same images on every backend.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, host_random, seeds
from kerasish.base.types import Tensor
from kerasish.graph.tracing import kept_whole
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.images import ImageLayer, SizingLayer
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor

__all__ = [
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
]

Factor = float | Sequence[float]
Draws = np.random.Generator


def _pair(layer: object, name: str, value: Any, least: float, most: float) -> tuple[float, float]:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2 or not all(isinstance(x, Real) and least <= float(x) <= most for x in pair):
        raise checks.refuse(layer, name, value, f"one or two numbers from {least:g} to {most:g}")
    return float(pair[0]), float(pair[1])


def _interval(layer: object, name: str, factor: Factor) -> tuple[float, float]:
    """One number goes as far below 0 as above."""
    first, second = _pair(layer, name, factor, -1, 1)
    if not isinstance(factor, list | tuple):
        return -abs(first), abs(first)
    return min(first, second), max(first, second)


def _value_range(layer: object, value_range: Sequence[float]) -> tuple[float, float]:
    low, high = sorted(_pair(layer, "value_range", value_range, -math.inf, math.inf))
    if low == high:
        raise checks.refuse(layer, "value_range", value_range, "(least, greatest), as in (0, 255)")
    return low, high


class Augmentation(ImageLayer, built_in=True):
    """A subclass says how to change a batch."""

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed, self.seed_generator = seed, seeds.SeedGenerator(seed)

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError

    def _for_inference(self, images: Tensor) -> Tensor:
        return images

    def _one_each(self, images: Tensor, draws: Draws, low: float, high: float) -> Tensor:
        return as_tensor(
            draws.uniform(low, high, (len(images), 1, 1, 1)), self._kerasish_inner_dtype
        )

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        if not training:
            return self._on_batch(inputs, self._for_inference)
        return self._drawn(inputs)

    @kept_whole("augmentation")
    def _drawn(self, inputs: Tensor) -> Tensor:
        def augment(seed: int) -> Tensor:
            draws = host_random.generator(seed)
            return self._on_batch(inputs, lambda images: self._augmented(images, draws))

        rows = inputs if inputs.ndim == 4 else inputs[None]
        return batch.draw_for_rows(augment, inputs.shape, self.seed_generator, rows)


@family.register
class RandomFlip(Augmentation, built_in=True):
    """Mirrors half of the images.

    Args:
        mode: "horizontal" (left to right), "vertical", or "horizontal_and_vertical" for each of
            them independently.
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        modes = "horizontal", "vertical", "horizontal_and_vertical"
        self.mode = checks.choice(self, "mode", mode, modes)

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        for direction, axis in zip(("vertical", "horizontal"), self._axes, strict=True):
            if direction in self.mode:
                chosen = self._one_each(images, draws, -1, 1) < 0
                images = ops.where(chosen, ops.flip(images, axis), images)
        return images


@family.register
class RandomCrop(Augmentation, SizingLayer, built_in=True):
    """Cuts a window out at a random place, the same for a whole batch.

    In inference, and for images that are too small, it resizes the largest central part that has
    the window's proportions.
    """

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

    def _for_inference(self, images: Tensor) -> Tensor:
        return self._fitted(images)

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        room = self._room(images)
        if min(room) < 0:
            return self._fitted(images)
        return self._window(images, *draws.integers(0, room, endpoint=True).tolist())


@family.register
class RandomBrightness(Augmentation, built_in=True):
    """Adds a random amount to each image, and clips it to `value_range`.

    Args:
        factor: The amount's bounds, as shares of that range. 0.2 stands for (-0.2, 0.2).
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.factor = _interval(self, "factor", factor)
        self.value_range = _value_range(self, value_range)

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        low, high = self.value_range
        shifts = self._one_each(images, draws, *self.factor) * (high - low)
        return ops.clip(images + shifts, low, high)


@family.register
class RandomContrast(Augmentation, built_in=True):
    """Scales each image about its channels' means, and clips it to `value_range`.

    Args:
        factor: `(lower, upper)` scales by between `1 - lower` and `1 + upper`. One number is both.
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.factor = _pair(self, "factor", factor, 0, math.inf)
        if self.factor[0] > 1:
            raise checks.refuse(self, "factor", factor, "a lower bound of at most 1")
        self.value_range = _value_range(self, value_range)

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        scales = self._one_each(images, draws, 1 - self.factor[0], 1 + self.factor[1])
        means = ops.mean(images, self._axes, keepdims=True)
        return ops.clip((images - means) * scales + means, *self.value_range)


class Warp(Augmentation, built_in=True):
    """Moves each image's pixels by an affine map about its centre."""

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
        fills, methods = ("reflect", "wrap", "constant", "nearest"), ("nearest", "bilinear")
        self.fill_mode = checks.choice(self, "fill_mode", fill_mode, fills)
        self.interpolation = checks.choice(self, "interpolation", interpolation, methods)
        self.fill_value = checks.number(self, "fill_value", fill_value, least=-math.inf)

    def _draw_maps(self, maps: np.ndarray, size: tuple[int, int], draws: Draws) -> None:
        """Edits identities, `(batch, 2, 3)`, that take an output's `(x, y, 1)` to its source."""
        raise NotImplementedError

    def _augmented(self, images: Tensor, draws: Draws) -> Tensor:
        size, count = self._size_of(images), len(images)
        maps = np.tile(np.eye(2, 3), (count, 1, 1))
        self._draw_maps(maps, size, draws)
        centre = (np.array(size[::-1]) - 1) / 2
        maps[..., 2] += centre - maps[..., :2] @ centre
        return ops.image.affine_transform(
            images,
            as_tensor(np.pad(maps.reshape(count, 6), ((0, 0), (0, 2)))),
            interpolation=self.interpolation,
            fill_mode=self.fill_mode,
            fill_value=self.fill_value,
            data_format=self.data_format,
        )


@family.register
class RandomRotation(Warp, built_in=True):
    """Turns each image by a random angle.

    Args:
        factor: The angle's bounds in whole turns, counterclockwise. 0.1 stands for (-0.1, 0.1).
        fill_mode: What comes in from outside: "reflect", "wrap", "nearest", or "constant" for
            `fill_value`.
        interpolation: "bilinear" or "nearest".
    """

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.factor = _interval(self, "factor", factor)

    def _draw_maps(self, maps: np.ndarray, size: tuple[int, int], draws: Draws) -> None:
        angles = draws.uniform(*self.factor, len(maps)) * math.tau
        maps[:, 0, 0] = maps[:, 1, 1] = np.cos(angles)
        maps[:, 0, 1], maps[:, 1, 0] = -np.sin(angles), np.sin(angles)


@family.register
class RandomTranslation(Warp, built_in=True):
    """Shifts each image by a random distance. See `RandomRotation` for the other arguments.

    Args:
        height_factor: The bounds of the shift down, as shares of the height. 0.1 stands for
            (-0.1, 0.1).
        width_factor: Likewise, to the right.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor = _interval(self, "height_factor", height_factor)
        self.width_factor = _interval(self, "width_factor", width_factor)

    def _draw_maps(self, maps: np.ndarray, size: tuple[int, int], draws: Draws) -> None:
        maps[:, 1, 2] = -size[0] * draws.uniform(*self.height_factor, len(maps))
        maps[:, 0, 2] = -size[1] * draws.uniform(*self.width_factor, len(maps))


@family.register
class RandomZoom(Warp, built_in=True):
    """Zooms each image by a random amount. See `RandomRotation` for the other arguments.

    Args:
        height_factor: The bounds of how much more of the height is shown, so that a negative
            number zooms in. 0.1 stands for (-0.1, 0.1).
        width_factor: Likewise. None keeps the proportions.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.height_factor = _interval(self, "height_factor", height_factor)
        self.width_factor = (
            None if width_factor is None else _interval(self, "width_factor", width_factor)
        )

    def _draw_maps(self, maps: np.ndarray, size: tuple[int, int], draws: Draws) -> None:
        maps[:, 0, 0] = maps[:, 1, 1] = 1 + draws.uniform(*self.height_factor, len(maps))
        if self.width_factor is not None:
            maps[:, 0, 0] = 1 + draws.uniform(*self.width_factor, len(maps))
