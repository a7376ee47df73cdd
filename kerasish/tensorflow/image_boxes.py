"""The functions of `tf.image` for boxes, each of which is top, left, bottom and right."""

import math
from typing import Any

import numpy as np

from kerasish.base import checks, host_random, seeds
from kerasish.data.dataset.elements import for_user
from kerasish.data.dataset.passes import operation_seed
from kerasish.formats.tensorflow.functions import ints, tensor
from kerasish.tensorflow.image_random import seed_of_pair
from kerasish.tensors.convert import as_array

__all__ = [
    "draw_bounding_boxes", "non_max_suppression", "sample_distorted_bounding_box",
    "stateless_sample_distorted_bounding_box",
]  # fmt: skip


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: Any = None,
) -> Any:
    """The indices of the best boxes, without those that overlap a better one too much."""
    corners, scores = (as_array(tensor(x, "float32")) for x in (boxes, scores))
    if corners.shape != (len(scores), 4):
        raise ValueError(
            f"tf.image.non_max_suppression: got boxes of shape {corners.shape}, expected "
            f"({len(scores)}, 4)."
        )
    low, high = np.sort(corners.reshape(-1, 2, 2), 1).swapaxes(0, 1)
    areas, order = (high - low).prod(1), np.argsort(-scores, kind="stable")
    order, kept = order[scores[order] > ints(score_threshold)], list[int]()
    while len(order) and len(kept) < ints(max_output_size):
        kept.append(best := order[0])
        order = order[1:]
        shared = (
            (np.minimum(high[order], high[best]) - np.maximum(low[order], low[best]))
            .clip(0)
            .prod(1)
        )
        union = np.maximum(areas[order] + areas[best] - shared, 1e-30)
        order = order[shared / union <= ints(iou_threshold)]
    return for_user(np.array(kept, "int32"))


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: Any = None) -> Any:
    """A batch with the outlines of each image's boxes, in which 1 is the last pixel."""
    canvas, corners, colors = (np.array(as_array(tensor(x))) for x in (images, boxes, colors))
    if canvas.ndim != 4 or corners.shape[::2] != (len(canvas), 4) or colors.ndim != 2:
        raise ValueError(
            f"tf.image.draw_bounding_boxes: got the shapes {canvas.shape}, {corners.shape} and "
            f"{colors.shape}, expected a batch, (images, boxes, 4) and (colors, channels)."
        )
    rows, columns = np.ogrid[: canvas.shape[1], : canvas.shape[2]]
    scale = np.array(canvas.shape[1:3] * 2, "float32") - 1
    for image, at in np.ndindex(corners.shape[:2]):
        top, left, bottom, right = (corners[image, at] * scale).astype(int)
        is_inside = (top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right)
        is_edge = np.isin(rows, (top, bottom)) | np.isin(columns, (left, right))
        canvas[image, is_inside & is_edge] = colors[at % len(colors), : canvas.shape[3]]
    return for_user(canvas)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: Any = None,
) -> tuple[Any, Any, Any]:
    """A random crop that covers a share of one of the boxes, or else the whole image.

    It gives `begin` and `size` for `tf.slice`, and the crop as a box from 0 to 1.
    """
    owner = "tf.image.sample_distorted_bounding_box"
    size = np.array(ints(image_size)[:2])
    boxes = as_array(tensor(bounding_boxes, "float32")).reshape(-1, 2, 2)
    if not len(boxes) and not use_image_if_no_bounding_boxes:
        raise ValueError(f"{owner}: got no box. Pass one, or use_image_if_no_bounding_boxes=True.")
    low, high = (
        ((boxes if len(boxes) else np.array([[[0], [1]]])) * size).astype(int).swapaxes(0, 1)
    )
    areas, shares = (high - low).clip(0).prod(1), ints(area_range) or (0.05, 1)
    least, most = (checks.number(owner, "area_range", x, 0, 1) * size.prod() for x in shares)
    stream = seed if isinstance(seed, seeds.Drawn) else operation_seed(ints(seed) or None)
    draws = host_random.generator(seeds.next_seed(stream))
    for _ in range(max_attempts or 100):
        ratio = draws.uniform(*ints(aspect_ratio_range) or (0.75, 1.33))
        tallest = min(round(math.sqrt(most / ratio)), size[0], int((size[1] + 0.49) / ratio))
        height = draws.integers(min(round(math.sqrt(least / ratio)), tallest), tallest + 1)
        crop = np.array([height, round(height * ratio)])
        if crop.all() and least <= crop.prod() <= most:
            start = draws.integers(size - crop + 1)
            shared = (np.minimum(high, start + crop) - np.maximum(low, start)).clip(0).prod(1)
            if (shared >= ints(min_object_covered) * areas)[areas > 0].any():
                break
    else:
        start, crop = 0 * size, size
    box = np.array([start / size, (start + crop) / size], "float32").reshape(1, 1, 4)
    return for_user((*np.array([[*start, 0], [*crop, -1]], "int32"), box))


def stateless_sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any, *args: Any, **kwargs: Any
) -> tuple[Any, Any, Any]:
    """The same crop for the same pair of seeds."""
    stream = seed_of_pair(seed)
    return sample_distorted_bounding_box(image_size, bounding_boxes, stream, *args, **kwargs)
