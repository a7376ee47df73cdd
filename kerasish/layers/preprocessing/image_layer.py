"""The base of image layers: one transformation, for images and for all that comes with them."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, nest, settings
from kerasish.base.errors import describe
from kerasish.base.seeds import Seed
from kerasish.base.types import Config, Nest, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.layers import precision
from kerasish.layers.layer import Layer
from kerasish.layers.preprocessing import boxes
from kerasish.layers.shape_checks import check_spatial_rank, wrong_shape
from kerasish.ops.image.pixels import as_batch
from kerasish.tensors.convert import as_tensor

Transformation = dict[str, Any]
LAST = "channels_last"
IMAGES, LABELS, MASKS, BOXES = "images", "labels", "segmentation_masks", "bounding_boxes"


def checked_pair(
    layer: object, name: str, value: Any, least: float, most: float
) -> tuple[float, float]:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2 or not all(isinstance(x, Real) and least <= float(x) <= most for x in pair):
        raise checks.refuse(layer, name, value, f"one or two numbers from {least:g} to {most:g}")
    return float(pair[0]), float(pair[1])


def checked_range(layer: object, value_range: Sequence[float]) -> tuple[float, float]:
    low, high = sorted(checked_pair(layer, "value_range", value_range, -math.inf, math.inf))
    if low == high:
        raise checks.refuse(layer, "value_range", value_range, "(least, greatest), as in (0, 255)")
    return low, high


def rescaled(images: Tensor, source: Sequence[float], target: Sequence[float]) -> Tensor:
    """From one range of values to another."""
    if tuple(source) == tuple(target):
        return images
    return (images - source[0]) / (source[1] - source[0]) * (target[1] - target[0]) + target[0]


def images_of(data: Nest) -> Any:
    return data[IMAGES] if isinstance(data, dict) else data


def _on_tensors(function: Any, parts: Nest) -> Nest:
    """`function` of the first axis."""
    return nest.map_leaves(lambda x: function(x, 0) if ops.is_tensor(x) else x, parts)


class ImageLayer(Layer, built_in=True):
    """Takes a batch of images or a single one, of any dtype, and gives floats.

    It also takes a dict of "images" and any of "labels", "segmentation_masks" and
    "bounding_boxes". A subclass's `_images` and `_masks` get a batch with channels last.

    Args:
        bounding_box_format: Needed where the input is a dict with "bounding_boxes" beside its
            "images", and the layer moves pixels: how the boxes are written, such as "xyxy". See
            `utils.bounding_boxes`.
        height, width: The output's size in pixels.
        value_range: The least and the greatest value that the images may have, such as (0, 255) or
            (0, 1).
    """

    bounding_box_format: str | None = None
    _kerasish_needs_32_bits = _kerasish_takes_list = True
    _kerasish_takes_text = True  # A dict may have other items, such as file names.
    _acts_in_inference = True
    _moves_pixels = False  # Whether masks and boxes have to follow.
    _channel_counts: tuple[int, ...] = ()  # Those that it can take, if not all.

    def __init__(
        self, data_format: str | None = None, bounding_box_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.data_format = settings.resolve_data_format(self, data_format)
        self.bounding_box_format = bounding_box_format and checks.choice(
            self, "bounding_box_format", bounding_box_format, boxes.FORMATS
        )

    def get_config(self) -> Config:
        config = super().get_config() | {"data_format": self.data_format}
        config["bounding_box_format"] = self.bounding_box_format
        return {k: x for k, x in config.items() if x is not None or k != "bounding_box_format"}

    # --- What a subclass defines.

    def _images(self, images: Tensor, how: Transformation) -> Tensor:
        return images

    def _masks(self, masks: Tensor, how: Transformation) -> Tensor:
        raise NotImplementedError

    def _labels(self, labels: Any, how: Transformation) -> Any:
        return labels

    def _box_maps(self, how: Transformation) -> Any:
        """`(batch or 1, 3, 3)`: where each image's point `(x, y, 1)` goes."""
        raise NotImplementedError(
            f"{describe(self)} cannot move bounding boxes. Leave them out, or use another layer."
        )

    def _boxes(self, corners: Tensor, labels: Tensor, how: Transformation) -> tuple[Tensor, Tensor]:
        """Gets `(batch, boxes, 4)` in pixels, and `(batch, boxes)`."""
        maps = as_tensor(self._box_maps(how), "float32")
        if len(maps) > 1:
            self._check_rows(BOXES, corners, len(maps))
        return boxes.projected(corners, maps), labels

    def _output_size(self, size: tuple) -> tuple:
        return size

    def _box_count(self, count: int | None) -> int | None:
        return count

    # --- Shapes.

    @property
    def _axes(self) -> tuple[int, int]:
        """Of the height and the width."""
        return (-3, -2) if self.data_format == LAST else (-2, -1)

    @property
    def _channel_axis(self) -> int:
        return -1 if self.data_format == LAST else -3

    def _size_in(self, shape: Shape) -> tuple:
        return shape[self._axes[0]], shape[self._axes[1]]

    def _check_rows(self, name: str, x: Tensor, count: int) -> None:
        if tuple(x.shape[:1]) != (count,):
            expected = f"{name} with a row for each of the {count} images"
            raise wrong_shape(self, tuple(x.shape), expected)

    def _resized(self, shape: Shape, axes: tuple[int, int]) -> Shape:
        sizes = list(shape)
        sizes[axes[0]], sizes[axes[1]] = self._output_size((sizes[axes[0]], sizes[axes[1]]))
        return tuple(sizes)

    def compute_output_shape(self, input_shape: Nest) -> Nest:
        if isinstance(input_shape, dict):
            return self._shapes_of_dict(input_shape)
        if input_shape is None or not nest.is_shape(input_shape):
            raise wrong_shape(self, input_shape, "images, or a dict that has them as 'images'")
        # With a free first axis, three axes are a batch that lacks its channels.
        if len(input_shape) != 3 or input_shape[0] is None:
            check_spatial_rank(self, input_shape, 2, self.data_format)
        if (counts := self._channel_counts) and input_shape[self._channel_axis] not in (
            *counts,
            None,
        ):
            kinds = "RGB or gray" if 1 in counts else "RGB"
            raise wrong_shape(self, tuple(input_shape), f"{kinds} images with {self.data_format}")
        return self._resized(input_shape, self._axes)

    def _shapes_of_dict(self, given: dict[str, Nest]) -> dict[str, Nest]:
        if IMAGES not in given:
            raise ValueError(f"{describe(self)}: got a dict of {list(given)}, expected 'images'.")
        shapes = given | {IMAGES: self.compute_output_shape(given[IMAGES])}
        if self._moves_pixels and (masks := given.get(MASKS)) is not None:
            if len(given[IMAGES]) - len(masks) not in (0, 1):
                raise wrong_shape(self, masks, f"masks that go with images of {given[IMAGES]}")
            has_channels = len(masks) == len(given[IMAGES])
            shapes[MASKS] = self._resized(masks, self._axes if has_channels else (-2, -1))
        if (parts := given.get(BOXES)) is not None:
            if not isinstance(parts, dict) or len(parts.get("boxes") or ()) not in (2, 3):
                expected = "bounding_boxes as a dict of 'boxes', (batch, boxes, 4), and 'labels'"
                raise wrong_shape(self, parts, expected)
            *rows, count, _ = parts["boxes"]
            if (new := self._box_count(count)) != count:
                shapes[BOXES] = parts | {"boxes": (*rows, new, 4), LABELS: (*rows, new)}
        return shapes

    def compute_output_spec(self, inputs: Nest, *args: Any, **kwargs: Any) -> Nest:
        specs = super().compute_output_spec(inputs, *args, **kwargs)
        if isinstance(inputs, dict):
            for key in inputs.keys() - {IMAGES}:
                for spec, x in zip(*map(nest.flatten, (specs[key], inputs[key])), strict=True):
                    if isinstance(spec, KerasTensor):
                        spec.dtype = precision.input_dtype(self, x.dtype)
            if self._moves_pixels and BOXES in specs:
                specs[BOXES]["boxes"].dtype = "float32"
        return specs

    def _kerasish_narrowed(self, outputs: Nest) -> Nest:
        images = precision.narrowed(images_of(outputs), self.compute_dtype)
        return outputs | {IMAGES: images} if isinstance(outputs, dict) else images

    # --- Keras's methods. Each takes a batch or a single item.

    def get_random_transformation(
        self, data: Nest, training: bool = True, seed: Seed = None
    ) -> Transformation:
        """What one call would do to `data`, for the `transform_` methods."""
        return {"input_shape": tuple(images_of(data).shape)}

    def _in_mode(self, how: Transformation | None, training: bool) -> Transformation | None:
        """None if nothing is to be done."""
        if training:
            return how or {}
        kept = {key: x for key, x in (how or {}).items() if key == "input_shape"}
        return kept if self._acts_in_inference else None

    def transform_images(
        self, images: Any, transformation: Transformation | None = None, training: bool = True
    ) -> Tensor:
        """Without a `transformation`, it draws one."""
        images = ops.cast(images, self._kerasish_inner_dtype)
        given = transformation or self.get_random_transformation(images, training)
        if (how := self._in_mode(given, training)) is None:
            return images
        batch, restore = as_batch(describe(self), images, self.data_format)
        return restore(self._images(batch, how))

    def transform_labels(
        self, labels: Any, transformation: Transformation | None, training: bool = True
    ) -> Any:
        """Only the layers that mix images change them."""
        how = self._in_mode(transformation, training)
        return labels if how is None else self._labels(labels, how)

    def transform_segmentation_masks(
        self, segmentation_masks: Any, transformation: Transformation | None, training: bool = True
    ) -> Any:
        """They keep their dtype and are never interpolated. They need no channel axis."""
        how = self._in_mode(transformation, training)
        if how is None or not self._moves_pixels:
            return segmentation_masks
        masks = as_tensor(segmentation_masks)
        shape = tuple(how.get("input_shape", masks.shape))
        lacks_channels = masks.ndim < len(shape)
        if lacks_channels:
            masks = ops.expand_dims(masks, self._channel_axis)
        if (masks.shape[:-3], self._size_in(masks.shape)) != (shape[:-3], self._size_in(shape)):
            expected = f"masks of the size of their images, whose shape is {shape}"
            raise wrong_shape(self, tuple(masks.shape), expected, "Resize them first.")
        batch, restore = as_batch(describe(self), masks, self.data_format)
        masks = restore(self._masks(batch, how))
        return ops.squeeze(masks, self._channel_axis) if lacks_channels else masks

    def transform_bounding_boxes(
        self, bounding_boxes: Config, transformation: Transformation | None, training: bool = True
    ) -> Config:
        """They are cut off at the image's edges. Those with no area left get the label -1."""
        how = self._in_mode(transformation, training)
        if how is None or not self._moves_pixels:
            return bounding_boxes
        if not (format := self.bounding_box_format):
            fix = "Say how the boxes are written."
            raise checks.refuse(self, "bounding_box_format", None, "one such as 'xyxy'", fix)
        size = tuple(map(int, self._size_in(how["input_shape"])))
        new_size = self._output_size(size)

        def move(given: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            corners = boxes.convert_format(given, format, "xyxy", *size)
            corners, labels = self._boxes(corners, labels, how)
            corners = boxes.clipped(corners, *new_size)
            moved = boxes.convert_format(corners, "xyxy", format, *new_size)
            return moved, boxes.visible_labels(corners, labels)

        return self._on_boxes(bounding_boxes, move)

    def _on_boxes(self, given: Config, change: Any) -> Config:
        """`change` gets and gives `(batch, boxes, 4)` and `(batch, boxes)`."""
        shapes = {key: np.shape(x) for key, x in given.items()}
        rows = shapes.get("boxes", ())[:-1]
        if len(rows) not in (1, 2) or math.prod(shapes.get(LABELS, [-1])) != math.prod(rows):
            expected = "'boxes' of (batch, boxes, 4), and 'labels' of (batch, boxes)"
            raise wrong_shape(self, shapes, expected)
        batch = (1, *rows)[-2:]
        corners = ops.reshape(ops.cast(given["boxes"], "float32"), (*batch, shapes["boxes"][-1]))
        corners, labels = change(corners, ops.reshape(given[LABELS], batch))
        new_rows = (*rows[:-1], corners.shape[1])
        if new_rows != rows and len(given) > 2:
            raise ValueError(
                f"{describe(self)}: got bounding_boxes with {list(given)}, expected only 'boxes' "
                "and 'labels', since it changes the number of boxes."
            )
        labels = ops.reshape(labels, shapes[LABELS] if new_rows == rows else new_rows)
        return given | {"boxes": ops.reshape(corners, (*new_rows, 4)), LABELS: labels}

    def _transformed(self, data: Nest, training: bool, seed: Seed = None) -> Nest:
        methods: dict[str, Any] = {
            IMAGES: self.transform_images,
            LABELS: self.transform_labels,
            MASKS: self.transform_segmentation_masks,
            BOXES: self.transform_bounding_boxes,
        }
        given = data if isinstance(data, dict) else {IMAGES: data}
        parts = {key: given[key] for key in methods if given.get(key) is not None}
        is_single = parts[IMAGES].ndim == 3
        if is_single:  # As in Keras, a subclass's methods always get a batch.
            parts = _on_tensors(ops.expand_dims, parts)
        batch = given | parts if given is data else parts[IMAGES]
        how = self.get_random_transformation(batch, training=training, seed=seed)
        parts = {key: methods[key](x, how, training=training) for key, x in parts.items()}
        if is_single:
            parts = _on_tensors(ops.squeeze, parts)
        return given | parts if given is data else parts[IMAGES]

    def call(self, inputs: Nest, training: bool = True) -> Nest:
        return self._transformed(inputs, training)
