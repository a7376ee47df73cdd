"""Functions of bounding boxes. `convert_format` lists the formats."""

import math
from typing import Any

from kerasish import ops
from kerasish.base import checks, settings
from kerasish.base.types import Nest, Shape, Tensor
from kerasish.layers.preprocessing.boxes import (
    area,
    clipped,
    convert_format,
    per_corner,
    projected,
    visible_labels,
)

__all__ = [
    "affine_transform", "clip_to_image_size", "compute_ciou", "compute_iou", "convert_format",
    "crop", "decode_deltas_to_boxes", "encode_box_to_deltas", "pad",
]  # fmt: skip


def _converted(boxes: Any, source: str, target: str, image_shape: Shape) -> Tensor:
    return convert_format(boxes, source, target, *(image_shape or (None, None))[:2])


def clip_to_image_size(
    bounding_boxes: dict[str, Any],
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> dict[str, Any]:
    """Cuts the "boxes" off at the image's edges. Those with no area left get the label -1."""
    if bounding_box_format.startswith("rel"):
        height = width = 1
    elif height is None or width is None:
        raise ValueError("clip_to_image_size: got boxes in pixels. Pass the height and the width.")
    corners = convert_format(bounding_boxes["boxes"], bounding_box_format, "xyxy", height, width)
    corners = clipped(corners, height, width)
    changes = {"boxes": convert_format(corners, "xyxy", bounding_box_format, height, width)}
    if bounding_boxes.get("labels") is not None:
        changes["labels"] = visible_labels(corners, bounding_boxes["labels"])
    return bounding_boxes | changes


def pad(
    boxes: Any,
    top: Any,
    left: Any,
    height: Any = None,
    width: Any = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """The boxes after a border has been added. Pixels' places need no `height` or `width`."""
    checks.choice("pad", "bounding_box_format", bounding_box_format, ("xyxy",))
    corners = ops.convert_to_tensor(boxes)
    return corners + per_corner(left, top, corners)


def crop(
    boxes: Any, top: Any, left: Any, height: Any, width: Any, bounding_box_format: str = "xyxy"
) -> Tensor:
    """The boxes as seen in a window of the image."""
    checks.choice("crop", "bounding_box_format", bounding_box_format, ("xyxy",))
    corners = ops.convert_to_tensor(boxes)
    return clipped(corners - per_corner(left, top, corners), height, width)


def affine_transform(
    boxes: Any,
    angle: Any,
    translate_x: Any,
    translate_y: Any,
    scale: Any,
    shear_x: Any,
    shear_y: Any,
    height: Any,
    width: Any,
    center_x: Any = None,
    center_y: Any = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """The upright boxes around `(batch, boxes, 4)` after a shift, a shear, a turn and a zoom.

    Each of those has a number for each image. Angles are in degrees. The shift and the centre,
    which is by default the middle, are shares of the image's size.
    """
    checks.choice("affine_transform", "bounding_box_format", bounding_box_format, ("xyxy",))
    turn, lean_x, lean_y = (ops.multiply(x, math.pi / 180) for x in (angle, shear_x, shear_y))
    xy, yy = ops.sin(turn), ops.cos(turn - lean_y) / ops.cos(lean_y)
    yx = -ops.sin(turn - lean_y) / ops.cos(lean_y)
    xx, xy = ops.cos(turn) - yx * ops.tan(lean_x), xy + yy * ops.tan(lean_x)
    linear = ops.reshape(ops.stack([xx, xy, yx, yy], -1), (-1, 2, 2))
    linear = linear * ops.reshape(ops.cast(scale, linear.dtype), (-1, 1, 1))

    def in_pixels(x: Any, y: Any) -> Tensor:
        x, y = (ops.reshape(ops.cast(z, linear.dtype), (-1, 1)) for z in (x, y))
        return per_corner(x * (width - 1), y * (height - 1), linear)[:, :2, None]

    centre = in_pixels(*(0.5 if x is None else x for x in (center_x, center_y)))
    shift = centre - ops.matmul(linear, centre - in_pixels(translate_x, translate_y))
    maps = ops.pad(ops.concatenate([linear, shift], -1), [(0, 0), (0, 1), (0, 0)])
    return projected(
        ops.cast(boxes, maps.dtype), maps + ops.cast([[0] * 3] * 2 + [[0, 0, 1]], maps.dtype)
    )


def _anchors_and_variance(
    owner: str, anchors: Any, source: str, target: str, variance: Any, image_shape: Shape
) -> tuple[Tensor, Tensor]:
    checks.choice(owner, "the encoding's format", target, ("center_xywh", "center_yxhw"))
    spread = ops.convert_to_tensor([1] * 4 if variance is None else variance, "float32")
    if tuple(spread.shape[-1:]) != (4,):
        raise checks.refuse(owner, "variance", variance, "four numbers")
    return _converted(anchors, source, target, image_shape), spread


def encode_box_to_deltas(
    anchors: Any,
    boxes: Any,
    anchor_format: str,
    box_format: str,
    encoding_format: str = "center_yxhw",
    variance: Any = None,
    image_shape: Shape = None,
) -> Tensor:
    """Each box's offset from its anchor, in the anchor's sizes, and the log of their sizes' ratio.

    Args:
        anchors: The reference boxes, of shape `(..., 4)`.
        boxes: A box for each anchor.
        anchor_format, box_format: Formats of `convert_format`, such as "xyxy".
        encoding_format: "center_yxhw" or "center_xywh": the order of the result's four numbers.
        variance: Four numbers that the result is divided by.
        image_shape: `(height, width, channels)`, for relative formats.
    """
    anchors, variance = _anchors_and_variance(
        "encode_box_to_deltas", anchors, anchor_format, encoding_format, variance, image_shape
    )
    boxes = _converted(boxes, box_format, encoding_format, image_shape)
    unit, size = (ops.maximum(x[..., 2:], settings.epsilon()) for x in (anchors, boxes))
    deltas = [(boxes[..., :2] - anchors[..., :2]) / unit, ops.log(size / unit)]
    return ops.concatenate(deltas, -1) / variance


def decode_deltas_to_boxes(
    anchors: Nest,
    boxes_delta: Nest,
    anchor_format: str,
    box_format: str,
    encoded_format: str = "center_yxhw",
    variance: Any = None,
    image_shape: Shape = None,
) -> Nest:
    """The inverse of `encode_box_to_deltas`. Anchors and deltas may be dicts, by level."""
    if isinstance(anchors, dict):
        rest = anchor_format, box_format, encoded_format, variance, image_shape
        return {k: decode_deltas_to_boxes(x, boxes_delta[k], *rest) for k, x in anchors.items()}
    anchors, variance = _anchors_and_variance(
        "decode_deltas_to_boxes", anchors, anchor_format, encoded_format, variance, image_shape
    )
    deltas, unit = ops.multiply(boxes_delta, variance), anchors[..., 2:]
    parts = [deltas[..., :2] * unit + anchors[..., :2], ops.exp(deltas[..., 2:]) * unit]
    return _converted(ops.concatenate(parts, -1), encoded_format, box_format, image_shape)


def _iou(first: Tensor, second: Tensor) -> Tensor:
    ends = ops.minimum(first[..., 2:], second[..., 2:])
    shared = ops.prod(ops.maximum(ends - ops.maximum(first[..., :2], second[..., :2]), 0), -1)
    return shared / (area(first) + area(second) - shared + settings.epsilon())


def compute_iou(
    boxes1: Any,
    boxes2: Any,
    bounding_box_format: str,
    use_masking: bool = False,
    mask_val: float = -1,
    image_shape: Shape = None,
) -> Tensor:
    """Intersection over union of each pair: `(n, 4)` and `(m, 4)` give `(n, m)`.

    Either may have a batch axis in front. With `use_masking`, a pair gets `mask_val` if one of its
    boxes is padding, with only negative corners.

    >>> iou = kerasish.utils.bounding_boxes.compute_iou([[0, 0, 2, 2]], [[0, 0, 2, 1]], "xyxy")
    >>> round(float(iou[0, 0]), 3)
    0.5
    """
    first, second = (
        _converted(x, bounding_box_format, "xyxy", image_shape) for x in (boxes1, boxes2)
    )
    if not {first.ndim, second.ndim} <= {2, 3}:
        raise ValueError(
            f"compute_iou: got shapes {tuple(first.shape)} and {tuple(second.shape)}, expected "
            "(boxes, 4) or (batch, boxes, 4)."
        )
    first, second = first[..., None, :], second[..., None, :, :]
    if not use_masking:
        return _iou(first, second)
    is_padding = (ops.max(first, -1) < 0) | (ops.max(second, -1) < 0)
    return ops.where(is_padding, mask_val, _iou(first, second))


def compute_ciou(
    boxes1: Any, boxes2: Any, bounding_box_format: str, image_shape: Shape = None
) -> Tensor:
    """Complete IoU, which also counts distance and proportions, of boxes at the same index."""
    a, b = (_converted(x, bounding_box_format, "xyxy", image_shape) for x in (boxes1, boxes2))
    epsilon, iou = settings.epsilon(), _iou(a, b)
    hull = ops.maximum(a[..., 2:], b[..., 2:]) - ops.minimum(a[..., :2], b[..., :2])
    gap = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = ops.sum(gap**2, -1) / (ops.sum(hull**2, -1) + epsilon)
    slopes = [
        ops.arctan((x[..., 2] - x[..., 0]) / (x[..., 3] - x[..., 1] + epsilon)) for x in (a, b)
    ]
    mismatch = (2 / math.pi * (slopes[0] - slopes[1])) ** 2
    return iou - distance - mismatch**2 / (mismatch - iou + (1 + epsilon))
