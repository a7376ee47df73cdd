"""Shears, changes of perspective and elastic distortions, at random."""

from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.augmentation import (
    Draws,
    Factor,
    Warp,
    affine_maps,
    checked_bounds,
    chosen_by,
)
from kerasish.layers.preprocessing.image_layer import LAST, Transformation, checked_range
from kerasish.ops.image.warping import homography
from kerasish.tensors.convert import as_array, as_tensor


@family.register
class RandomShear(Warp, built_in=True):
    """Slants each image about its top left corner, while training.

    Args:
        x_factor: The bounds of how far a row moves for each pixel down, to either side. 0.2 stands
            for (0, 0.2).
        y_factor: The bounds of how far a column moves for each pixel across, up or down. Where both
            factors are pairs, the two slants have the same sign.

    >>> image = np.arange(9.0).reshape(3, 3, 1)
    >>> layer = layers.RandomShear(x_factor=0.5, interpolation="nearest")
    >>> layer(image)[0, :, 0].tolist()  # The top row stays.
    [0.0, 1.0, 2.0]
    """

    def __init__(
        self,
        x_factor: Factor = 0.0,
        y_factor: Factor = 0.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.x_factor, self.y_factor = x_factor, y_factor
        self._bounds()

    def _bounds(self) -> np.ndarray:
        bounds = []
        for name in "x_factor", "y_factor":
            low, high = checked_bounds(self, name, factor := getattr(self, name))
            bounds.append((low if isinstance(factor, list | tuple) else -high, high))
        return np.transpose(bounds)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        low, high = self._bounds()
        signs = draws.choice([-1, 1], (shape[0], 1))
        return {"shear_factor": signs * draws.uniform(low, high, (shape[0], 2))}

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        x, y = as_array(how["shear_factor"]).T
        return affine_maps((1, x, 0), (y, 1, 0))


@family.register
class RandomPerspective(Warp, built_in=True):
    """Shows some images as if from another angle, while training.

    Args:
        factor: The bounds of the probability that an image is changed. 0.5 stands for (0, 0.5).
        scale: Each corner's coordinates change by up to half this share of themselves.
        fill_value: What comes in from outside.

    >>> tuple(layers.RandomPerspective((1, 1), scale=0.3)(np.ones((2, 16, 16, 3))).shape)
    (2, 16, 16, 3)
    """

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: float = 1.0,
        interpolation: str = "bilinear",
        fill_value: float = 0.0,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("constant", interpolation, seed, fill_value, data_format, **kwargs)
        self.factor = checked_bounds(self, "factor", factor)
        self.scale = checks.number(self, "scale", scale, most=1)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        count, height, width, _ = shape
        chosen = chosen_by(self.factor, count, draws)
        far_corner = max(width - 1, 1), max(height - 1, 1)
        start = np.tile([[0.0, 0], [1, 0], [0, 1], [1, 1]], (count, 1, 1)) * far_corner
        changes = draws.uniform(-0.5, 0.5, start.shape) * self.scale * chosen[:, None, None]
        end = start + start * changes
        return {"apply_perspective": chosen, "start_points": start, "end_points": end}

    def _maps(self, how: Transformation, size: tuple) -> np.ndarray:
        start, end = (as_tensor(how[f"{x}_points"], "float64") for x in ("start", "end"))
        maps = np.pad(as_array(homography(start, end)), ((0, 0), (0, 1)), constant_values=1)
        chosen = as_array(how["apply_perspective"])[:, None, None]
        return np.where(chosen, maps.reshape(-1, 3, 3), np.eye(3))


@family.register
class RandomElasticTransform(Warp, built_in=True):
    """Moves the pixels of some images by a smooth random field, while training. It takes no boxes.

    Args:
        factor: The bounds of the probability that an image is changed. 0.5 stands for (0, 0.5).
        scale: The bounds of the field's strength and smoothness, which a batch shares.
        fill_mode: What comes in from outside: "reflect", "mirror", "wrap", "nearest", or "constant"
            for `fill_value`.

    >>> tuple(layers.RandomElasticTransform((1, 1), scale=0.5)(np.ones((2, 16, 16, 3))).shape)
    (2, 16, 16, 3)
    """

    _fill_modes = (*Warp._fill_modes, "mirror")

    def __init__(
        self,
        factor: Factor = 1.0,
        scale: Factor = 1.0,
        interpolation: str = "bilinear",
        fill_mode: str = "reflect",
        fill_value: float = 0.0,
        value_range: Any = (0, 255),
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, data_format, **kwargs)
        self.factor = checked_bounds(self, "factor", factor)
        self.scale = checked_bounds(self, "scale", scale)
        self.value_range = checked_range(self, value_range)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        return {
            "apply_transform": chosen_by(self.factor, shape[0], draws),
            "distortion_factor": draws.uniform(*self.scale),
            "seed": int(draws.integers(2**62)),  # An int, so that masks get the same field.
        }

    def _warped(self, images: Tensor, how: Transformation, interpolation: str) -> Tensor:
        if not (scale := float(how["distortion_factor"])):
            return images
        size = images.shape[1:3]
        alpha, sigma = 0.1 * scale * max(size), 0.05 * scale * min(size)
        options = interpolation, self.fill_mode, self.fill_value, how["seed"], LAST
        moved = ops.image.elastic_transform(images, alpha, sigma, *options)
        return self._where(how["apply_transform"], moved, images)

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return ops.clip(super()._images(images, how), *self.value_range)

    def _box_maps(self, how: Transformation) -> np.ndarray:
        return super(Warp, self)._box_maps(how)  # It refuses.
