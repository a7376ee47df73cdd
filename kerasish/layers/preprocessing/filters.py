"""Random blurring, sharpening and erasing. Labels, masks and boxes stay as they are."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.augmentation import Draws, Factor, checked_bounds, chosen_by
from kerasish.layers.preprocessing.colors import BYTES, Adjustment
from kerasish.layers.preprocessing.image_layer import LAST, Transformation
from kerasish.layers.shape_checks import wrong_shape
from kerasish.ops.windows import to_channels_last
from kerasish.tensors.convert import as_array, as_tensor


@family.register
class RandomSharpness(Adjustment, built_in=True):
    """Moves each image towards a smoothed copy or away from it, while training.

    Args:
        factor: The bounds of a number that smooths at 0, changes nothing at 0.5 and sharpens at 1.
            0.8 stands for (0, 0.8).

    >>> dot = np.pad([[13.0]], 1)[..., None]
    >>> ops.round(layers.RandomSharpness((0, 0))(dot))[..., 0].tolist()
    [[1.0, 1.0, 1.0], [1.0, 5.0, 1.0], [1.0, 1.0, 1.0]]
    """

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        weights = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[..., None, None] / 13
        kernel = as_tensor(np.tile(weights, (images.shape[-1], 1)), self._kerasish_inner_dtype)
        smooth = ops.depthwise_conv(images, kernel, padding="same", data_format=LAST)
        shares = 1 - 2 * self._one_each(how["factor"])
        return ops.clip(images + shares * (smooth - images), *self.value_range)


@family.register
class RandomGaussianBlur(Adjustment, built_in=True):
    """Blurs some images, while training.

    Args:
        factor: The bounds of the probability that an image is blurred. 1 stands for (0, 1).
        kernel_size: The size of the blur's window: an odd int, or two.
        sigma: The bounds of the deviation along each axis, which a batch shares. 1 stands for (0,
            1).

    >>> dot = np.pad([[100.0]], 1)[..., None]
    >>> round(float(layers.RandomGaussianBlur((1, 1), sigma=(1, 1))(dot)[1, 1, 0]))
    20
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        kernel_size: int | Sequence[int] = 3,
        sigma: Factor = 1.0,
        value_range: Sequence[float] = BYTES,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)
        self.kernel_size = checks.integers(self, "kernel_size", kernel_size, 2)
        if not all(size % 2 for size in self.kernel_size):
            raise checks.refuse(self, "kernel_size", kernel_size, "odd sizes")
        self.sigma = checked_bounds(self, "sigma", sigma, most=math.inf)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        chosen = chosen_by(self.factor, shape[0], draws)
        return {"should_apply_blur": chosen, "blur_factor": draws.uniform(*self.sigma, 2) + 1e-6}

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        sigma = as_array(how["blur_factor"]).tolist()
        blurred = ops.image.gaussian_blur(images, self.kernel_size, sigma, LAST)
        return ops.clip(self._where(how["should_apply_blur"], blurred, images), *self.value_range)


def rectangles(shape: tuple, shares: np.ndarray, draws: Draws, data_format: str) -> np.ndarray:
    """Masks of one rectangle in each image, whose sides are these `(2, batch)` shares."""
    inside = []
    for size, share in zip(shape[1:3], shares, strict=True):
        start = draws.random(shape[0]) * size * (1 - share)
        places = np.arange(size) - start[:, None]
        inside.append((places >= 0) & (places < size * share[:, None]))
    masks = inside[0][:, :, None] & inside[1][:, None]
    return masks[..., None] if data_format == LAST else masks[:, None]


@family.register
class RandomErasing(Adjustment, built_in=True):
    """Covers a rectangle of some images, while training.

    Args:
        factor: The bounds of the probability that an image gets one. 1 stands for (0, 1).
        scale: The bounds of the rectangle's share of the area.
        fill_value: What covers it: a number, one for each channel, or None for noise.

    >>> layer = layers.RandomErasing((1, 1), scale=(0.25, 0.25), fill_value=0)
    >>> float(ops.mean(layer(np.ones((8, 8, 1)))))
    0.75
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = (0.02, 0.33),
        fill_value: Factor | None = None,
        value_range: Sequence[float] = BYTES,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(factor, value_range, data_format, seed, **kwargs)
        self.scale, self.fill_value = checked_bounds(self, "scale", scale), fill_value
        if fill_value is not None:
            for value in fill_value if isinstance(fill_value, list | tuple) else [fill_value]:
                checks.number(self, "fill_value", value, least=-math.inf)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        shares = np.sqrt(draws.uniform(*self.scale, (2, shape[0])))
        if self.fill_value is None:
            fill = draws.standard_normal(shape, np.float32) * self.value_range[1]
        elif (fill := np.reshape(self.fill_value, (1, 1, 1, -1))).size not in (1, shape[3]):
            raise wrong_shape(self, shape, f"{fill.size} channels, as fill_value has")
        fill = np.clip(fill, *self.value_range)
        return {
            "apply_erasing": chosen_by(self.factor, shape[0], draws),
            "batch_masks": rectangles(shape, shares, draws, self.data_format),
            "fill_value": fill if self.data_format == LAST else np.moveaxis(fill, -1, 1),
        }

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        inside = to_channels_last(as_tensor(how["batch_masks"], "bool"), self.data_format)
        fill = as_tensor(how["fill_value"], self._kerasish_inner_dtype)
        fill = to_channels_last(fill, self.data_format) if fill.ndim else fill
        return ops.where(inside & self._one_each(how["apply_erasing"], "bool"), fill, images)
