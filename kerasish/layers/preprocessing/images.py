"""Layers that give images a fixed size."""

from typing import Any

from kerasish import ops
from kerasish.base import checks, settings
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_spatial_rank

__all__ = ["CenterCrop", "Resizing"]


class ImageLayer(Layer, built_in=True):
    """Takes a batch of images or a single one, of any dtype, and gives floats."""

    _kerasish_needs_32_bits = True

    def __init__(
        self, data_format: str | None = None, bounding_box_format: None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        checks.unsupported(self, bounding_box_format=bounding_box_format)
        self.data_format = settings.resolve_data_format(self, data_format)

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        if isinstance(inputs, dict):
            raise NotImplementedError(
                f"{describe(self)}: got a dict of {list(inputs)}, expected images alone. kerasish "
                "does not transform boxes or masks with them."
            )
        return super()._kerasish_inputs_as_arrays(inputs)

    @property
    def _axes(self) -> tuple[int, int]:
        """Of the height and the width."""
        return (-3, -2) if self.data_format == "channels_last" else (-2, -1)

    def _size_of(self, images: Tensor) -> tuple[int, int]:
        return images.shape[self._axes[0]], images.shape[self._axes[1]]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        # With a free first axis, three axes are a batch that lacks its channels.
        if len(input_shape) != 3 or input_shape[0] is None:
            check_spatial_rank(self, input_shape, 2, self.data_format)
        return tuple(input_shape)

    def _on_batch(self, inputs: Tensor, change: Any) -> Tensor:
        images = ops.cast(inputs, self._kerasish_inner_dtype)
        return change(images) if images.ndim == 4 else change(images[None])[0]


class SizingLayer(ImageLayer, built_in=True):
    """Gives images of `height` by `width`."""

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.height = checks.integer(self, "height", height)
        self.width = checks.integer(self, "width", width)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(super().compute_output_shape(input_shape))
        shape[self._axes[0]], shape[self._axes[1]] = self.height, self.width
        return tuple(shape)

    def _room(self, images: Tensor) -> tuple[int, int]:
        """By how much they are higher and wider than the output."""
        height, width = self._size_of(images)
        return height - self.height, width - self.width

    def _window(self, images: Tensor, top: int, left: int) -> Tensor:
        rows, columns = slice(top, top + self.height), slice(left, left + self.width)
        last = self.data_format == "channels_last"
        window = images[:, rows, columns] if last else images[:, :, rows, columns]
        shape = list(window.shape)  # Stated, since a trace could not tell that the window fits.
        shape[self._axes[0]], shape[self._axes[1]] = self.height, self.width
        return ops.reshape(window, shape)

    def _fitted(self, images: Tensor) -> Tensor:
        """The largest central part that has the output's proportions, resized."""
        size = self.height, self.width
        return ops.image.resize(
            images, size, crop_to_aspect_ratio=True, data_format=self.data_format
        )


@family.register
class Resizing(SizingLayer, built_in=True):
    """Resizes images, as `ops.image.resize` does.

    Args:
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Cut the edges off, instead of stretching.
        pad_to_aspect_ratio: Add edges of `fill_value`, instead of stretching.
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, data_format, **kwargs)
        methods = "bilinear", "nearest", "bicubic", "lanczos3", "lanczos5"
        self.interpolation = checks.choice(self, "interpolation", interpolation, methods)
        self.fill_mode = checks.choice(self, "fill_mode", fill_mode, ("constant",))
        if crop_to_aspect_ratio and pad_to_aspect_ratio:
            raise checks.refuse(self, "pad_to_aspect_ratio", True, "either it or the crop")
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_value, self.antialias = fill_value, antialias

    def call(self, inputs: Tensor) -> Tensor:
        return ops.image.resize(
            ops.cast(inputs, self._kerasish_inner_dtype),
            (self.height, self.width),
            interpolation=self.interpolation,
            antialias=self.antialias,
            crop_to_aspect_ratio=self.crop_to_aspect_ratio,
            pad_to_aspect_ratio=self.pad_to_aspect_ratio,
            fill_value=self.fill_value,
            data_format=self.data_format,
        )


@family.register
class CenterCrop(SizingLayer, built_in=True):
    """Cuts out the middle of each image. One that is too small is enlarged to fit."""

    def _crop(self, images: Tensor) -> Tensor:
        rows, columns = self._room(images)
        return ops.cond(
            (rows < 0) | (columns < 0),
            lambda: self._fitted(images),
            lambda: self._window(images, rows // 2, columns // 2),
        )

    def call(self, inputs: Tensor) -> Tensor:
        return self._on_batch(inputs, self._crop)
