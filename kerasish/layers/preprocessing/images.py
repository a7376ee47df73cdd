"""Layers that give images a fixed size, or a fixed number of boxes."""

from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import ImageLayerOptions
from kerasish.base.types import Config, Tensor
from kerasish.layers.layer import family
from kerasish.layers.preprocessing.boxes import signed
from kerasish.layers.preprocessing.image_layer import LAST, ImageLayer, Transformation


class SizingLayer(ImageLayer, built_in=True):
    """Gives images of `height` by `width`."""

    _moves_pixels = True

    def __init__(
        self,
        height: int,
        width: int,
        data_format: str | None = None,
        **kwargs: Unpack[ImageLayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.height = checks.integer(self, "height", height)
        self.width = checks.integer(self, "width", width)

    def _output_size(self, size: tuple) -> tuple:
        return self.height, self.width

    def _sized(self, images: Tensor, how: Transformation, is_mask: bool) -> Tensor:
        raise NotImplementedError

    def _view(self, size: np.ndarray, how: Transformation) -> tuple[Any, Any]:
        """The corner and the size, as `(y, x)`, of the part of an image that is shown."""
        raise NotImplementedError

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return self._sized(images, how, False)

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        return self._sized(masks, how, True)

    def _box_maps(self, how: Transformation) -> np.ndarray:
        (top, left), shown = self._view(np.array(self._size_in(how["input_shape"]), int), how)
        y, x = np.divide((self.height, self.width), shown)
        return np.array([[[x, 0, -left * x], [0, y, -top * y], [0, 0, 1]]])

    def _in_proportion(self, size: np.ndarray) -> np.ndarray:
        """The height that suits this width, and the width that suits this height."""
        return size[::-1] * (self.height, self.width) // (self.width, self.height)

    def _fitted_view(self, size: np.ndarray) -> tuple[Any, Any]:
        """The largest central part that has the output's proportions."""
        shown = np.clip(self._in_proportion(size), 1, size)
        return (size - shown) // 2, shown


class Crop(SizingLayer, built_in=True):
    """Cuts a window out, or else resizes the largest central part that has its proportions."""

    def _window(self, images: Tensor, top: int, left: int) -> Tensor:
        window = images[:, top : top + self.height, left : left + self.width]
        # Stated, since a trace could not tell that the window fits.
        return ops.reshape(window, (images.shape[0], self.height, self.width, images.shape[3]))

    def _fitted(self, images: Tensor, is_mask: bool) -> Tensor:
        size, method = (self.height, self.width), "nearest" if is_mask else "bilinear"
        return ops.image.resize(images, size, method, crop_to_aspect_ratio=True, data_format=LAST)


@family.register
class Resizing(SizingLayer, built_in=True):
    """Resizes images, as `ops.image.resize` does.

    It takes one image, a batch, or a dict of "images" with any of "labels", "segmentation_masks"
    and "bounding_boxes", which it keeps in step. Images come out as floats.

    Args:
        height, width: The output's size in pixels.
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Cut the edges off, instead of stretching.
        pad_to_aspect_ratio: Add edges of `fill_value`, instead of stretching.
        fill_mode: How edges are padded. There is only "constant".
        fill_value: The value of the edges that `pad_to_aspect_ratio` adds.
        antialias: Whether to smooth while shrinking, so that fine patterns do not alias.

    >>> tuple(layers.Resizing(16, 16)(np.ones((2, 48, 32, 3), "uint8")).shape)
    (2, 16, 16, 3)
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
        **kwargs: Unpack[ImageLayerOptions],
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

    def _sized(self, images: Tensor, how: Transformation, is_mask: bool) -> Tensor:
        return ops.image.resize(
            images,
            (self.height, self.width),
            interpolation="nearest" if is_mask else self.interpolation,
            antialias=self.antialias,
            crop_to_aspect_ratio=self.crop_to_aspect_ratio,
            pad_to_aspect_ratio=self.pad_to_aspect_ratio,
            fill_value=self.fill_value,
            data_format=LAST,
        )

    def _view(self, size: np.ndarray, how: Transformation) -> tuple[Any, Any]:
        if self.crop_to_aspect_ratio:
            return self._fitted_view(size)
        border = np.maximum(self._in_proportion(size) - size, 0) // 2 * self.pad_to_aspect_ratio
        return -border, size + 2 * border

    def transform_segmentation_masks(
        self,
        segmentation_masks: Any,
        transformation: Transformation | None = None,
        training: bool = True,
    ) -> Any:
        """Masks may have another size than their images."""
        rank = len((transformation or {}).get("input_shape", ()))
        shape = list(np.shape(segmentation_masks))
        if len(shape) < rank:
            shape.insert(rank + self._channel_axis, 1)
        how = {"input_shape": shape}
        return super().transform_segmentation_masks(segmentation_masks, how, training)


@family.register
class CenterCrop(Crop, built_in=True):
    """Cuts out the middle of each image. One that is too small is enlarged to fit.

    >>> layers.CenterCrop(2, 2)(np.arange(16.0).reshape(4, 4, 1))[..., 0].tolist()
    [[5.0, 6.0], [9.0, 10.0]]
    """

    def _sized(self, images: Tensor, how: Transformation, is_mask: bool) -> Tensor:
        rows, columns = images.shape[1] - self.height, images.shape[2] - self.width
        return ops.cond(
            (rows < 0) | (columns < 0),
            lambda: self._fitted(images, is_mask),
            lambda: self._window(images, rows // 2, columns // 2),
        )

    def _view(self, size: np.ndarray, how: Transformation) -> tuple[Any, Any]:
        room = size - (self.height, self.width)
        return self._fitted_view(size) if room.min() < 0 else (room // 2, size - room)


@family.register
class MaxNumBoundingBoxes(ImageLayer, built_in=True):
    """Gives each image `max_number` boxes, by dropping the last or adding ones of `fill_value`.

    Args:
        max_number: How many boxes each image has afterwards.
        fill_value: The int that an added box has as its coordinates and as its label.

    >>> boxes = {"boxes": np.array([[[0.0, 0.0, 2.0, 2.0]]]), "labels": np.array([[7]])}
    >>> data = {"images": np.ones((1, 4, 4, 3)), "bounding_boxes": boxes}
    >>> layers.MaxNumBoundingBoxes(3)(data)["bounding_boxes"]["labels"].tolist()
    [[7, -1, -1]]
    """

    def __init__(self, max_number: int, fill_value: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_number = checks.integer(self, "max_number", max_number)
        self.fill_value = checks.integer(self, "fill_value", fill_value, least=None)

    def _box_count(self, count: int | None) -> int:
        return self.max_number

    def _filled(self, x: Tensor) -> Tensor:
        amounts = [(0, 0), (0, max(self.max_number - x.shape[1], 0)), (0, 0)]
        return ops.pad(x[:, : self.max_number], amounts[: x.ndim], constant_values=self.fill_value)

    def transform_bounding_boxes(
        self, bounding_boxes: Config, transformation: Transformation | None, training: bool = True
    ) -> Config:
        """In any format, and in any mode."""
        return self._on_boxes(
            bounding_boxes, lambda x, labels: (self._filled(x), self._filled(signed(labels)))
        )
