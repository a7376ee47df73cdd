"""From pictures to the pixel values that a preset reads."""

import json
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xxhash

from kerasish.backend.selection import kernels
from kerasish.base import text
from kerasish.base.errors import FileError
from kerasish.base.extras import require
from kerasish.base.types import Config, Nest, PathLike
from kerasish.data.foreign import is_a
from kerasish.graph.symbol import KerasTensor
from kerasish.hub import presets
from kerasish.tensors.convert import as_array
from kerasish.utils.images import load_img

PIXELS = "pixel_values"
_MOST_SCALED = 3  # Pixels that were scaled to 0 to 1, or standardized, stay below this.


class _Picture(str):
    """Lets a picture of any size be a row, as a string can. Backups know it by its checksum."""

    image: Any

    @classmethod
    def of(cls, image: Any) -> str:
        if isinstance(image, str | bytes | os.PathLike):
            return image if isinstance(image, str) else os.fsdecode(image)
        image = image if _is_pillows(image) else as_array(image)
        size = image.size if _is_pillows(image) else image.shape
        picture = cls(f"{size} {xxhash.xxh3_64_hexdigest(image.tobytes())}")
        picture.image = image
        return picture


def _is_pillows(x: Any) -> bool:
    return is_a(x, "PIL.Image", "Image")


def _is_picture(x: Any) -> bool:
    return _is_pillows(x) or isinstance(x, os.PathLike) or getattr(x, "ndim", 0) in (2, 3)


def _check_range(arrays: list[np.ndarray]) -> None:
    least, most = np.min([x.min() for x in arrays]), np.max([x.max() for x in arrays])
    is_scaled = most <= _MOST_SCALED and any((x % 1).any() for x in arrays)
    if is_scaled or not -64 <= least <= most < 320:  # Resizing overshoots a little.
        raise ValueError(
            f"Got pixels from {least:.3g} to {most:.3g}, expected 0 to 255, since the preset "
            f"scales them itself. Multiply by 255, or pass what is ready as {{{PIXELS!r}: x}}."
        )


def _as_pillow(image: Any) -> Any:
    if not isinstance(image, np.ndarray):
        return image
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"Got an image of shape {image.shape}, expected (height, width), or that and 1, 3 or 4 "
            "channels. Put the channels last, and pass a batch of images."
        )
    pixels = image if image.dtype == "uint8" else image.clip(0, 255).round().astype("uint8")
    pillow = require("PIL.Image", "hub", "kerasish.hub")
    return pillow.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


class ImagePreprocessor:
    """Resizes, crops and scales a batch as the preset was trained.

    Attributes:
        image_processor: That of `transformers`. Without one, only `pixel_values` are taken.
    """

    def __init__(self, config: Any, image_processor: Any = None) -> None:
        self.config, self.image_processor = config, image_processor

    @classmethod
    def from_source(cls, source: presets.Source, config: Any) -> Self:
        is_there = config.model_type == "timm_wrapper" or source.has("*processor_config.json")
        return cls(config, source.read("AutoImageProcessor") if is_there else None)

    def __call__(self, inputs: Nest) -> Config:
        """The module's arguments, from pictures, their paths, or an image processor's dict."""
        if isinstance(inputs, Mapping) and PIXELS in inputs:
            return dict(inputs)
        if self.image_processor is None:
            raise ValueError(
                f"This model has no image processor, so it takes only {{{PIXELS!r}: x}}. Save one "
                "into its preset's folder."
            )
        if getattr(inputs, "requires_grad", False):
            raise ValueError(
                "Got images that need a gradient, which cannot pass through the preset's "
                f"preprocessing. Scale them yourself, and pass {{{PIXELS!r}: x}}, channels first."
            )
        pictures = self._pictures(self.as_rows(inputs))
        mode = "L" if getattr(self.config, "num_channels", 3) == 1 else "RGB"
        ready = self.image_processor([x.convert(mode) for x in pictures], return_tensors="pt")
        return {name: kernels.from_numpy(as_array(x)) for name, x in ready.items()}

    @staticmethod
    def _pictures(inputs: Any) -> list[Any]:
        if text.holds_text(inputs):
            images = [x.image if isinstance(x, _Picture) else load_img(x) for x in inputs]
        elif (
            isinstance(inputs, Mapping)
            or (shape := np.shape(inputs))[3:] == ()
            and (len(shape) < 3 or shape[2] <= 4)
        ):
            found = list(inputs) if isinstance(inputs, Mapping) else f"shape {tuple(shape)}"
            raise ValueError(
                f"Got {found}, expected a batch of images, as (batch, height, width, channels). "
                "Put a single image in a list."
            )
        else:
            images = list(as_array(inputs))
        if arrays := [x for x in images if isinstance(x, np.ndarray) and x.dtype != "uint8"]:
            _check_range(arrays)
        return [*map(_as_pillow, images)]

    def input_spec(self) -> Nest:
        """Of what is ready for the module."""
        channels = getattr(self.config, "num_channels", 3)
        if self.image_processor is None:
            shape = channels, *np.broadcast_to(getattr(self.config, "image_size", 224), 2).tolist()
        else:
            shape = self(np.zeros((1, 32, 32, 3), "uint8"))[PIXELS].shape[1:]
        return {PIXELS: KerasTensor((None, *shape), "float32")}

    def as_rows(self, inputs: Nest) -> Nest:
        """A list of pictures as one array, which `fit` can shuffle and cut."""
        if _is_pillows(inputs):
            raise TypeError("Got one image, expected a batch. Put it in a list.")
        is_list = isinstance(inputs, list | tuple) or text.is_text(inputs)
        if is_list and np.ndim(inputs[:0]) == 1 and any(map(_is_picture, inputs)):
            return np.array([*map(_Picture.of, inputs)], object)
        return inputs

    def save(self, folder: PathLike) -> None:
        if self.image_processor is not None:
            self.image_processor.save_pretrained(folder)

    def get_config(self) -> Config | None:
        if (processor := self.image_processor) is None:
            return None
        return {"class": type(processor).__name__, "options": processor.to_json_string()}

    @classmethod
    def from_config(cls, config: Any, saved: Config) -> Self:
        library = presets.transformers()
        found: Any = getattr(library, saved["class"], None)
        if library.BaseImageProcessor not in getattr(found, "__mro__", ()):
            raise FileError(f"Got {saved['class']!r}, expected an image processor of transformers.")
        if config.model_type == "timm_wrapper":  # Its options are in the model's config.
            return cls(config, found(config.pretrained_cfg, config.architecture))
        return cls(config, found.from_dict(presets.without_code(json.loads(saved["options"]))))
