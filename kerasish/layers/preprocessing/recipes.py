"""Augmentations that are made of others."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Config, Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing import augmentation, boxes, colors, histograms
from kerasish.layers.preprocessing.augmentation import Augmentation, Draws, Factor, checked_bounds
from kerasish.layers.preprocessing.colors import BYTES
from kerasish.layers.preprocessing.distortions import RandomShear
from kerasish.layers.preprocessing.filters import RandomSharpness
from kerasish.layers.preprocessing.image_layer import (
    LAST,
    ImageLayer,
    Transformation,
    checked_range,
)
from kerasish.layers.preprocessing.mixing import blended

Steps = list[tuple[str, Transformation]]


class Recipe(Augmentation, built_in=True):
    """Applies "steps": the names of attributes that hold layers, each with its transformation."""

    def __init__(self, value_range: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range = checked_range(self, value_range)

    def _steps(self, names: Sequence[str], shape: tuple, draws: Draws) -> Steps:
        # Parts get channels last, whatever this layer's format.
        return [
            (name, {"input_shape": shape})
            if not isinstance(part := getattr(self, name), Augmentation)
            else (name, part._drawn_for(shape, draws))
            for name in names
        ]

    def _applied(self, x: Tensor, steps: Steps, is_mask: bool = False) -> Tensor:
        for name, how in steps:
            part = getattr(self, name)
            x = part.transform_segmentation_masks(x, how) if is_mask else part._images(x, how)
        return x

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return self._applied(images, how["steps"])


@family.register
class RandomColorJitter(Recipe, built_in=True):
    """`RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue`, in that order.

    Args:
        brightness_factor, contrast_factor, saturation_factor, hue_factor: The `factor` of the layer
            that it is named after. None leaves that layer out.

    >>> layer = layers.RandomColorJitter((0, 1), brightness_factor=(0.25, 0.25))
    >>> layer(np.array([[[0.0, 0.25, 0.5]]])).tolist()
    [[[0.25, 0.5, 0.75]]]
    """

    _kinds = {
        "brightness": augmentation.RandomBrightness,
        "contrast": augmentation.RandomContrast,
        "saturation": colors.RandomSaturation,
        "hue": colors.RandomHue,
    }

    def __init__(
        self,
        value_range: Sequence[float] = BYTES,
        brightness_factor: Factor | None = None,
        contrast_factor: Factor | None = None,
        saturation_factor: Factor | None = None,
        hue_factor: Factor | None = None,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(value_range, seed=seed, data_format=data_format, **kwargs)
        factors = brightness_factor, contrast_factor, saturation_factor, hue_factor
        for (name, kind), factor in zip(self._kinds.items(), factors, strict=True):
            part = None if factor is None else kind(factor, value_range, data_format=LAST)
            setattr(self, f"{name}_factor", factor)
            setattr(self, f"random_{name}", part)
        self._channel_counts = () if saturation_factor is hue_factor is None else (3,)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        names = [f"random_{x}" for x in self._kinds if getattr(self, f"{x}_factor") is not None]
        return {"steps": self._steps(names, shape, draws)}


class Policy(Recipe, built_in=True):
    """Picks among eleven layers, whose strength is `factor`.

    Args:
        interpolation: For the steps that move pixels: "bilinear" or "nearest".
    """

    _moves_pixels = True
    _channel_counts: tuple[int, ...] = 1, 3
    _plain_names = (
        "random_shear", "random_translation", "random_rotation", "random_posterization",
        "solarization", "auto_contrast", "equalization",
    )  # fmt: skip
    _all_names = (
        *_plain_names, "random_brightness", "random_color_degeneration", "random_contrast",
        "random_sharpness",
    )  # fmt: skip

    def __init__(
        self, value_range: Sequence[float], factor: Factor, interpolation: str, **kwargs: Any
    ) -> None:
        super().__init__(value_range, **kwargs)
        self.factor = factor = checked_bounds(self, "factor", factor)
        methods = "nearest", "bilinear"
        self.interpolation = checks.choice(self, "interpolation", interpolation, methods)
        warp: Config = {"interpolation": interpolation, "data_format": LAST}
        values: Config = {"value_range": value_range, "data_format": LAST}
        self.random_shear = RandomShear(factor, factor, **warp)
        self.random_translation = augmentation.RandomTranslation(factor, factor, **warp)
        self.random_rotation = augmentation.RandomRotation(factor, **warp)
        self.random_posterization = colors.RandomPosterization(max(1, int(8 * factor[1])), **values)
        self.solarization = colors.Solarization(factor, factor, **values)
        self.auto_contrast = histograms.AutoContrast(**values)
        self.equalization = histograms.Equalization(**values)
        self.random_brightness = augmentation.RandomBrightness(factor, **values)
        self.random_color_degeneration = colors.RandomColorDegeneration(factor, **values)
        self.random_contrast = augmentation.RandomContrast(factor, **values)
        self.random_sharpness = RandomSharpness(factor, **values)


@family.register
class RandAugment(Policy, built_in=True):
    """Applies `num_ops` of eleven augmentations while training, picked anew for each batch.

    They are shear, translation, rotation, posterization, solarization, auto-contrast, equalization,
    brightness, colour, contrast and sharpness.

    Args:
        num_ops: How many are applied, one after another. One may be picked twice.
        factor: The bounds of the augmentations' strength. 0.5 stands for (0, 0.5).

    >>> tuple(layers.RandAugment(num_ops=3, factor=0.3)(np.ones((2, 16, 16, 3))).shape)
    (2, 16, 16, 3)
    """

    def __init__(
        self,
        value_range: Sequence[float] = BYTES,
        num_ops: int = 2,
        factor: Factor = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(
            value_range, factor, interpolation, seed=seed, data_format=data_format, **kwargs
        )
        self.num_ops = checks.integer(self, "num_ops", num_ops, least=0)

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        names = draws.choice(self._all_names, self.num_ops).tolist()
        drawn = dict(self._steps(names, shape, draws))  # As in Keras, a repeat is the same step.
        return {"steps": [(name, drawn[name]) for name in names]}

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._applied(masks, how["steps"], True)

    def _boxes(self, corners: Tensor, labels: Tensor, how: Transformation) -> tuple[Tensor, Tensor]:
        for name, step in how["steps"]:
            part: ImageLayer = getattr(self, name)
            if part._moves_pixels:
                corners, labels = part._boxes(corners, labels, step)
                corners = boxes.clipped(corners, *step["input_shape"][1:3])
                labels = boxes.visible_labels(corners, labels)
        return corners, labels


@family.register
class AugMix(Policy, built_in=True):
    """Blends a batch with the results of several chains of augmentations, while training.

    The steps are those of `RandAugment`. Boxes stay as they are.

    Args:
        num_chains: The number of chains.
        chain_depth: The most steps in a chain.
        factor: The bounds of the steps' strength. 0.3 stands for (0, 0.3).
        alpha: Of the Beta and Dirichlet distributions that the shares come from.
        all_ops: Whether brightness, colour, contrast and sharpness are among the steps.

    >>> tuple(layers.AugMix(num_chains=2)(np.ones((2, 16, 16, 3))).shape)
    (2, 16, 16, 3)
    """

    def __init__(
        self,
        value_range: Sequence[float] = BYTES,
        num_chains: int = 3,
        chain_depth: int = 3,
        factor: Factor = 0.3,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(
            value_range, factor, interpolation, seed=seed, data_format=data_format, **kwargs
        )
        self.num_chains = checks.integer(self, "num_chains", num_chains)
        self.chain_depth = checks.integer(self, "chain_depth", chain_depth, least=0)
        self.alpha, self.all_ops = checks.positive(self, "alpha", alpha), all_ops
        self._channel_counts = self._channel_counts if all_ops else ()

    def _draw(self, shape: tuple, draws: Draws) -> Transformation:
        names = [*(self._all_names if self.all_ops else self._plain_names), ""]  # Or no step.
        picks = draws.choice(names, (self.num_chains, self.chain_depth)).tolist()
        return {
            "chains": [self._steps([*filter(None, chain)], shape, draws) for chain in picks],
            "chain_mixing_weights": draws.dirichlet([self.alpha] * self.num_chains),
            "weight_sample": draws.beta(self.alpha, self.alpha),
        }

    def _blend(self, x: Tensor, how: Transformation, is_mask: bool) -> Tensor:
        parts, own = [self._applied(x, c, is_mask) for c in how["chains"]], how["weight_sample"]
        return blended([x, *parts], [own, *((1 - own) * how["chain_mixing_weights"])])

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return ops.clip(self._blend(images, how, False), *self.value_range)

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._blend(masks, how, True)

    def _boxes(self, corners: Tensor, labels: Tensor, how: Transformation) -> tuple[Tensor, Tensor]:
        return corners, labels
