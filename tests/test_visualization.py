import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

from kerasish import visualization

matplotlib.use("agg")
BOXES = {"boxes": [[[0.25, 0.25, 0.75, 0.5], [0, 0, 1, 1]]], "labels": [[1, -1]]}


@pytest.mark.parametrize("options", [{}, {"blend": False}, {"alpha": 0.25, "ignore_index": 0}])
def test_masks_are_drawn_as_in_keras(options, keras, rng):
    images, masks = rng.integers(0, 256, (2, 4, 5, 3)), rng.integers(0, 4, (2, 4, 5, 1))
    expected = keras.visualization.draw_segmentation_masks(images, masks, **options)
    drawn = visualization.draw_segmentation_masks(images, masks, **options)
    np.testing.assert_allclose(drawn, np.asarray(expected), atol=1)


def test_a_box_is_drawn_at_its_place_and_padding_is_not():
    images, expected = np.zeros((1, 8, 16, 3), "uint8"), np.zeros((8, 16))
    drawn = visualization.draw_bounding_boxes(images, BOXES, "rel_xyxy", line_thickness=1)
    expected[2:5, 4:13], expected[3, 5:12] = 128, 0
    assert np.array_equal(drawn[0, ..., 0], expected) and not images.any()


def test_a_gallery_shows_every_image_with_its_label():
    images = np.linspace(0, 1, 5).reshape(5, 1, 1, 1) * np.ones((1, 2, 3))
    options = {"value_range": (0, 1), "show": False, "data_format": "channels_first"}
    visualization.plot_image_gallery(images, [0, 1, 0, 1, 1], label_map={1: "cat"}, **options)
    cells = [cell for cell in pyplot.gcf().axes if cell.images]
    pyplot.close()
    assert [cell.images[0].get_array()[1, 2, 0] for cell in cells] == [0, 63, 127, 191, 255]
    assert cells[1].get_title() == "Label: cat"


def test_galleries_of_boxes_and_masks_are_written(tmp_path):
    images, path = np.zeros((1, 64, 64, 3)), tmp_path / "a.png"

    def colors():
        with Image.open(path) as picture:
            return set(map(tuple, np.asarray(picture.convert("RGB")).reshape(-1, 3).tolist()))

    visualization.plot_bounding_box_gallery(
        images, "rel_xyxy", BOXES, class_mapping={1: "cat"}, line_thickness=6, path=path
    )
    assert (0, 188, 212) in colors()
    visualization.plot_segmentation_mask_gallery(
        images, 2, y_true=np.ones((1, 64, 64)), blend=False, path=path
    )
    assert (1, 127, 31) in colors()
