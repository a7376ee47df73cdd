"""The formats of bounding boxes, and how boxes follow their image."""

from typing import Any

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.types import DType, Nest, Tensor
from kerasish.tensors.convert import as_tensor

FORMATS = (
    "xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw",
    "rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh",
)  # fmt: skip
NO_LABEL = -1  # Of a box that is padding, or that has left the image.


def _swapped(boxes: Tensor, format: str) -> Tensor:
    """With x before y if `format` has it the other way round, and back."""
    return ops.take(boxes, [1, 0, 3, 2], axis=-1) if format.endswith(("yx", "hw")) else boxes


def _to_corners(boxes: Tensor, format: str) -> Tensor:
    boxes = _swapped(boxes, format)
    if "w" not in format:
        return boxes
    place, size = boxes[..., :2], boxes[..., 2:]
    ends = [place - size / 2, place + size / 2] if "center" in format else [place, place + size]
    return ops.concatenate(ends, -1)


def _from_corners(boxes: Tensor, format: str) -> Tensor:
    if "w" in format:
        start, size = boxes[..., :2], boxes[..., 2:] - boxes[..., :2]
        boxes = ops.concatenate([start + size / 2 if "center" in format else start, size], -1)
    return _swapped(boxes, format)


def per_corner(x: Any, y: Any, like: Tensor) -> Tensor:
    """`(x, y, x, y)` along a last axis. Each is a number, or an array with a last axis of 1."""
    is_x = as_tensor([True, False, True, False], "bool")
    return ops.where(is_x, ops.cast(x, like.dtype), ops.cast(y, like.dtype))


def convert_format(
    boxes: Nest,
    source: str,
    target: str,
    height: Any = None,
    width: Any = None,
    dtype: DType = "float32",
) -> Nest:
    """Writes bounding boxes in another format.

    Args:
        boxes: `(..., 4)`, or a dict that has them as "boxes".
        source, target: "xyxy" or "yxyx" for two corners, "xywh" for a corner and a size,
            "center_xywh" or "center_yxhw". With "rel_" in front of any but the last, the numbers
            are shares of the image's size.
        height, width: Of the image. Only a conversion between pixels and shares needs them.
        dtype: Of the result.

    >>> kerasish.utils.bounding_boxes.convert_format([[1, 2, 4, 8]], "xyxy", "xywh").tolist()
    [[1.0, 2.0, 3.0, 6.0]]
    """
    if isinstance(boxes, dict):
        converted = convert_format(boxes["boxes"], source, target, height, width, dtype)
        return boxes | {"boxes": converted}
    owner = "convert_format"
    source = checks.choice(owner, "source", source, FORMATS)
    target = checks.choice(owner, "target", target, FORMATS)
    boxes = ops.cast(boxes, dtype)
    if tuple(boxes.shape[-1:]) != (4,):
        raise ValueError(f"{owner}: got boxes of shape {tuple(boxes.shape)}, expected (..., 4).")
    if source == target:
        return boxes
    corners = _to_corners(boxes, source)
    if source.startswith("rel") != target.startswith("rel"):
        if height is None or width is None:
            raise ValueError(
                f"{owner}: going from {source!r} to {target!r} needs the image's size. Pass its "
                "height and width."
            )
        size = per_corner(width, height, corners)
        corners = corners * size if source.startswith("rel") else corners / size
    return _from_corners(corners, target)


def projected(corners: Tensor, maps: Tensor) -> Tensor:
    """The upright boxes around `(batch, boxes, 4)` after each row's 3 by 3 map of `(x, y, 1)`."""
    x, y = (ops.take(corners, order, axis=-1) for order in ([0, 2, 0, 2], [1, 1, 3, 3]))
    points = ops.stack([x, y, ops.ones_like(x)], -1)
    moved = ops.sum(points[..., None, :] * ops.cast(maps, corners.dtype)[:, None, None], -1)
    moved = moved[..., :2] / moved[..., 2:]
    return ops.concatenate([ops.min(moved, -2), ops.max(moved, -2)], -1)


def clipped(corners: Tensor, height: Any, width: Any) -> Tensor:
    return ops.minimum(ops.maximum(corners, 0), per_corner(width, height, corners))


def area(corners: Tensor) -> Tensor:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def signed(labels: Any) -> Tensor:
    """In a dtype that can hold `NO_LABEL`."""
    labels = ops.convert_to_tensor(labels)
    is_unsigned = dtypes.standardize_dtype(labels.dtype).startswith("uint")
    return ops.cast(labels, "int64") if is_unsigned else labels


def visible_labels(corners: Tensor, labels: Any) -> Tensor:
    """With `NO_LABEL` for each box that has no area."""
    labels, is_visible = signed(labels), area(corners) > 0
    if labels.ndim == corners.ndim and labels.shape[:-1] == is_visible.shape:
        is_visible = is_visible[..., None]
    return ops.where(is_visible, labels, NO_LABEL)
