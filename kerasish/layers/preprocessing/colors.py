"""Random changes of colour. Labels, masks and boxes stay as they are."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks, settings
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.augmentation import (
    Augmentation,
    Draws,
    Factor,
    checked_bounds,
    chosen_by,
)
from kerasish.layers.preprocessing.image_layer import LAST, Transformation, checked_range, rescaled

BYTES = (0, 255)


class Adjustment(Augmentation, built_in=True):
    """Changes each image's values by an amount between the bounds of `factor`."""

    _factor_limits = (0, 1)

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = BYTES,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        self.factor = checked_bounds(self, "factor", factor, *self._factor_limits)
        self.value_range = checked_range(self, value_range)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        return {"factor": draws.uniform(*self.factor, shape[0])}


class HsvAdjustment(Adjustment, built_in=True):
    _channel_counts = (3,)

    def _adjusted(self, hue: Tensor, saturation: Tensor, amounts: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        hsv = ops.image.rgb_to_hsv(rescaled(images, self.value_range, (0, 1)), LAST)
        hue, saturation, value = ops.split(hsv, 3, -1)
        planes = [*self._adjusted(hue, saturation, self._one_each(how["factor"])), value]
        rgb = ops.image.hsv_to_rgb(ops.concatenate(planes, -1), LAST)
        return rescaled(ops.clip(rgb, 0, 1), (0, 1), self.value_range)


@family.register
class RandomHue(HsvAdjustment, built_in=True):
    """Turns each RGB image's hues in either direction, while training.

    Args:
        factor: The turn's bounds, where 1 is half the colour wheel. 0.2 stands for (0, 0.2).

    >>> opposite = layers.RandomHue((1, 1), value_range=(0, 1))
    >>> ops.round(opposite(np.array([[[1.0, 0.0, 0.0]]]))).tolist()  # Red becomes cyan.
    [[[0.0, 1.0, 1.0]]]
    """

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        turns = draws.uniform(*self.factor, shape[0])
        return {"factor": turns * draws.choice([-0.5, 0.5], shape[0])}

    def _adjusted(self, hue: Tensor, saturation: Tensor, amounts: Tensor) -> list[Tensor]:
        return [(hue + amounts) % 1, saturation]


@family.register
class RandomSaturation(HsvAdjustment, built_in=True):
    """Scales each RGB image's saturation, while training.

    Args:
        factor: The bounds of a number that gives gray at 0 and below, no change at 0.5 and full
            colour at 1. As in Keras, 0.6 stands for (-0.6, 0.6): give a pair such as (0.4, 0.6).

    >>> layers.RandomSaturation((0, 0), value_range=(0, 1))(np.array([[[1.0, 0.5, 0.0]]])).tolist()
    [[[1.0, 1.0, 1.0]]]
    """

    _factor_limits = (-1, 1)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        amounts = draws.uniform(*self.factor, shape[0])
        return {"factor": amounts / (1 - amounts + settings.epsilon())}

    def _adjusted(self, hue: Tensor, saturation: Tensor, amounts: Tensor) -> list[Tensor]:
        return [hue, ops.clip(saturation * amounts, 0, 1)]


@family.register
class RandomColorDegeneration(Adjustment, built_in=True):
    """Blends each image with its gray version, while training.

    Args:
        factor: The bounds of gray's share. Below 0 colours get stronger. 0.2 stands for (-0.2,
            0.2).

    >>> gray = layers.RandomColorDegeneration((1, 1))
    >>> ops.round(gray(np.array([[[100.0, 0.0, 0.0]]]))).tolist()
    [[[30.0, 30.0, 30.0]]]
    """

    _factor_limits = (-1, 1)
    _channel_counts = 1, 3

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        gray = ops.image.rgb_to_grayscale(images, LAST)
        return ops.clip(images + self._one_each(how["factor"]) * (gray - images), *self.value_range)


@family.register
class RandomPosterization(Adjustment, built_in=True):
    """Keeps only the highest of each value's 8 bits, while training.

    Args:
        factor: `(least, limit)` keeps from `least` to `limit - 1` bits, and `(n, n)` keeps n. As in
            Keras, 4 stands for (1, 4).

    >>> layers.RandomPosterization((2, 2))(np.array([[[60.0, 100.0, 255.0]]])).tolist()
    [[[0.0, 64.0, 192.0]]]
    """

    _factor_limits = (1, 8)

    def __init__(
        self,
        factor: int | Sequence[int],
        value_range: Sequence[float] = BYTES,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)
        if any(bits % 1 for bits in self.factor):
            raise checks.refuse(self, "factor", factor, "whole numbers of bits")
        self.factor = int(self.factor[0]), int(self.factor[1])

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        least, limit = map(int, self.factor)
        return {"shift_factor": 8 - draws.integers(least, max(limit, least + 1), shape[0])}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        steps = 2 ** self._one_each(how["shift_factor"])
        levels = ops.clip(rescaled(images, self.value_range, BYTES), *BYTES)
        return rescaled(ops.floor(levels / steps) * steps, BYTES, self.value_range)


@family.register
class RandomInvert(Adjustment, built_in=True):
    """Turns some images into their negatives, while training.

    Args:
        factor: The bounds of the probability that an image is inverted. 1 stands for (0, 1).

    >>> layers.RandomInvert((1, 1))(np.array([[[0.0, 55.0, 255.0]]])).tolist()
    [[[255.0, 200.0, 0.0]]]
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        value_range: Sequence[float] = BYTES,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        return {"apply_inversion": chosen_by(self.factor, shape[0], draws)}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return self._where(how["apply_inversion"], sum(self.value_range) - images, images)


@family.register
class RandomGrayscale(Augmentation, built_in=True):
    """Makes some images gray, while training. They keep their three channels.

    Args:
        factor: The probability that an image becomes gray.

    >>> ops.round(layers.RandomGrayscale(1.0)(np.array([[[100.0, 0.0, 0.0]]]))).tolist()
    [[[30.0, 30.0, 30.0]]]
    """

    _channel_counts = 1, 3

    def __init__(
        self,
        factor: float = 0.5,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, **kwargs)
        self.factor = checks.number(self, "factor", factor, most=1)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        return {"should_apply": draws.random(shape[0]) < self.factor}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return self._where(how["should_apply"], ops.image.rgb_to_grayscale(images, LAST), images)


@family.register
class Solarization(Augmentation, built_in=True):
    """Brightens each image, then inverts the values that reach a threshold, while training.

    Args:
        addition_factor: The bounds of what is added, as shares of `value_range`. 0.2 stands for (0,
            0.2).
        threshold_factor: The bounds of the threshold, as shares of `value_range`. 0.2 stands for
            (0, 0.2). At 0 every value is inverted.

    >>> layers.Solarization(threshold_factor=(0.5, 0.5))(np.array([[[100.0], [200.0]]])).tolist()
    [[[100.0], [55.0]]]
    """

    def __init__(
        self,
        addition_factor: Factor = 0.0,
        threshold_factor: Factor = 0.0,
        value_range: Sequence[float] = BYTES,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.addition_factor = checked_bounds(self, "addition_factor", addition_factor)
        self.threshold_factor = checked_bounds(self, "threshold_factor", threshold_factor)
        self.value_range = checked_range(self, value_range)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        factors = {"additions": self.addition_factor, "thresholds": self.threshold_factor}
        return {k: 255 * draws.uniform(*x, (shape[0], 1, 1, 1)) for k, x in factors.items()}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        levels = rescaled(images, self.value_range, BYTES) + self._one_each(how["additions"])
        levels = ops.clip(levels, *BYTES)
        levels = ops.where(levels < self._one_each(how["thresholds"]), levels, 255 - levels)
        return rescaled(levels, BYTES, self.value_range)
