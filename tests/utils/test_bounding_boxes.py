import itertools

import numpy as np
import pytest

from kerasish.layers.preprocessing.boxes import FORMATS
from kerasish.utils import bounding_boxes
from tests.support import assert_close


@pytest.fixture
def same(keras):
    def compare(name, *args, **kwargs):
        tensors = keras.tree.map_structure(
            lambda x: keras.ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x, args
        )
        expected = getattr(keras.utils.bounding_boxes, name)(*tensors, **kwargs)
        assert_close(getattr(bounding_boxes, name)(*args, **kwargs), expected, 1e-4)

    return compare


def corners(rng, *shape):
    return np.sort(rng.uniform(-3, 25, (*shape, 2, 2)), -2).reshape(*shape, 4).astype("float32")


def test_every_pair_of_formats(same, rng):
    for source, target in itertools.product(FORMATS, repeat=2):
        same("convert_format", corners(rng, 2, 3), source, target, 20, 30)


def test_clipping_cropping_padding_and_warping(same, rng):
    boxes = corners(rng, 2, 9)
    same("clip_to_image_size", {"boxes": boxes, "labels": np.ones((2, 9), "int32")}, 5, 8)
    same("clip_to_image_size", {"boxes": boxes / 9}, bounding_box_format="rel_xyxy")
    same("crop", boxes, 2, 3, 10, 12)
    same("pad", boxes, 2, 3)
    amounts = rng.uniform(0.2, 1, (8, 2)).astype("float32")
    angle, x, y, scale, shear_x, shear_y, *centre = amounts * np.float32(
        [[40], *[[1]] * 3, [20], [20], [1], [1]]
    )
    for given in (), centre:
        same("affine_transform", boxes, angle, x, y, scale, shear_x, shear_y, 20, 30, *given)


def test_overlaps(same, rng):
    first, second = corners(rng, 2, 3), corners(rng, 2, 4)
    first[0, 1] = second[1, 2] = -1
    same("compute_iou", first[0], second[0], "xyxy")
    same("compute_iou", first, second[0], "yxyx")
    same("compute_iou", first, second, "xyxy", True, -2)
    same("compute_ciou", corners(rng, 2, 3), corners(rng, 2, 3), "xyxy")


def test_deltas(same, rng):
    anchors, boxes = corners(rng, 5), corners(rng, 5)
    options = {"variance": [0.1, 0.1, 0.2, 0.2], "image_shape": (20, 30, 3)}
    same("encode_box_to_deltas", anchors, boxes / 30, "xyxy", "rel_yxyx", **options)
    same("decode_deltas_to_boxes", {"a": anchors}, {"a": boxes / 9}, "xyxy", "rel_xywh", **options)


def test_shares_need_the_image_s_size():
    with pytest.raises(ValueError, match="needs the image's size"):
        bounding_boxes.convert_format(np.ones((1, 4)), "xyxy", "rel_xyxy")
