"""Image layers against Keras's, and masks and boxes against the pixels that they describe."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import kerasish
from kerasish import layers, ops
from kerasish.base import nest
from kerasish.utils import bounding_boxes
from tests.support import assert_close, assert_identical, to_array, using_backend

UNIT, XYXY = {"value_range": (0, 1)}, {"bounding_box_format": "xyxy"}
OPTIONS = {
    "RandomBrightness": {"factor": 0.3},
    "RandomContrast": {"factor": (0.2, 0.4)},
    "RandomHue": {"factor": 0.6},
    "RandomSaturation": {"factor": (0.2, 0.8)} | UNIT,
    "RandomColorDegeneration": {"factor": 0.7},
    "RandomSharpness": {"factor": 0.9},
    "RandomPosterization": {"factor": 6},
    "RandomInvert": {},
    "Solarization": {"addition_factor": 0.3, "threshold_factor": 0.8},
    "RandomGaussianBlur": {"factor": (0.5, 1), "kernel_size": 5},
    "RandomErasing": {"factor": (0.8, 1), "scale": (0.2, 0.6)},
    "RandomFlip": {"mode": "horizontal"},
    "RandomRotation": {"factor": 0.1},
    "RandomTranslation": {"height_factor": 0.2, "width_factor": (0, 0.1)},
    "RandomZoom": {"height_factor": 0.2, "width_factor": 0.3},
    "RandomShear": {"x_factor": 0.2, "y_factor": (0.1, 0.2)},
    "RandomPerspective": {"scale": 0.3},
    "MixUp": {"alpha": 0.7},
    "CutMix": {"factor": (0.8, 0.8)},
    "Mosaic": {},
}
OTHERS = {
    "RandomGrayscale": {},
    "RandomElasticTransform": {"factor": (1, 1)},
    "RandomColorJitter": {"brightness_factor": 0.1, "hue_factor": 0.2},
    "RandAugment": {"num_ops": 5},
    "AugMix": {},
    "RandomCrop": {"height": 5, "width": 6},
}


def pixels(rng, *shape):
    return rng.uniform(0, 255, shape).astype("float32")


def on_host(transformation):
    return {k: x if k == "input_shape" else to_array(x) for k, x in transformation.items()}


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("name", OPTIONS)
def test_keras_s_draws_give_keras_s_images_and_labels(name, data_format, rng, keras):
    options = OPTIONS[name] | {"data_format": data_format, "seed": 1}
    x = pixels(rng, *((6, 7, 9, 3) if data_format == "channels_last" else (6, 3, 7, 9)))
    x, labels = x / 255 if "value_range" in options else x, np.eye(6, dtype="float32")
    ours, theirs = (getattr(k.layers, name)(**options) for k in (kerasish, keras))
    drawn = theirs.get_random_transformation(tensor := keras.ops.convert_to_tensor(x))
    expected = theirs.transform_images(tensor, drawn)
    np.testing.assert_allclose(ours.transform_images(x, on_host(drawn)), expected, atol=0.01)
    expected = theirs.transform_labels(keras.ops.convert_to_tensor(labels), drawn)
    assert_close(ours.transform_labels(labels, on_host(drawn)), expected)


@pytest.mark.parametrize("name", OPTIONS)
def test_draws_have_keras_s_distributions(name, keras):
    x = np.zeros((1500, 4, 6, 3), "float32")
    ours, theirs = (
        on_host(getattr(k.layers, name)(**OPTIONS[name], seed=2).get_random_transformation(x))
        for k in (kerasish, keras)
    )
    keys = ours.keys() - {"input_shape", "blur_factor"}  # A batch has one blur.
    assert keys <= theirs.keys()
    for key in keys:
        a, b = (np.reshape(drawn[key], (len(x), -1)).astype("float32") for drawn in (ours, theirs))
        for i in 0, -1:
            assert stats.ks_2samp(a[:, i], b[:, i], method="asymp").pvalue > 1e-4, key
        assert a.mean() == pytest.approx(b.mean(), abs=0.15 * float(b.std()) + 1e-6), key


@pytest.mark.parametrize("bins", [256, 20])
@pytest.mark.parametrize("top", [1, 255])
def test_equalization_equals_keras(bins, top, rng, keras):
    x = (rng.beta(2, 5, (2, 9, 8, 3)) * top).astype("float32")
    x[..., 2] = top / 3
    theirs = keras.layers.deserialize(layers.serialize(layers.Equalization((0, top), bins)))
    assert_close(layers.deserialize(keras.layers.serialize(theirs))(x), theirs(x))


def test_clahe_mirrors_the_edges_of_tiles_that_do_not_fit(rng):
    x = pixels(rng, 2, 7, 10, 2)
    layer = layers.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 4))
    padded = np.pad(x, ((0, 0), (0, 1), (0, 2), (0, 0)), "symmetric")
    assert_close(layer(x), layer(padded)[:, :7, :10])


@pytest.mark.parametrize("name", OPTIONS | OTHERS)
def test_every_layer_takes_dicts_single_images_and_datasets(name, rng):
    def make():
        return getattr(layers, name)(**(OPTIONS | OTHERS)[name], seed=4)

    data = {
        "images": rng.integers(0, 255, (4, 8, 9, 3), "uint8"),
        "labels": np.eye(4, dtype="float32"),
        "segmentation_masks": rng.choice(np.array([0, 7], "uint8"), (4, 8, 9)),
        "file": np.array(list("abcd"), object),
    }
    result = make()(data)
    assert_identical(result["images"], make()(data["images"]))
    masks = result["segmentation_masks"].numpy()
    assert masks.dtype == "uint8" and set(masks.flat) == {0, 7}
    assert masks.shape == result["images"].shape[:3] and list(result["file"]) == list("abcd")
    assert_close(ops.sum(result["labels"], 1), np.ones(4))
    if name != "RandomElasticTransform":  # Its field is drawn by the backend.
        with using_backend("numpy"):
            np.testing.assert_allclose(make()(data["images"]), result["images"].numpy(), atol=0.01)

    single = make()({key: x[0] for key, x in data.items()})
    assert single["images"].shape == result["images"].shape[1:] and single["labels"].shape == (4,)
    (batch,) = kerasish.data.Dataset.from_tensor_slices(data).batch(4).map(make())
    assert batch["images"].shape == result["images"].shape
    assert not np.array_equal(batch["images"], data["images"])


MOVERS = {
    "RandomFlip": {},
    "RandomRotation": {"factor": 0.5, "fill_mode": "constant"},
    "RandomTranslation": {"height_factor": 0.3, "width_factor": 0.3, "fill_mode": "constant"},
    "RandomZoom": {"height_factor": 0.3, "width_factor": 0.3, "fill_mode": "constant"},
    "RandomShear": {"x_factor": 0.2, "y_factor": 0.1, "fill_mode": "constant"},
    "RandomPerspective": {"factor": (1, 1), "scale": 0.3},
    "RandomCrop": {"height": 26, "width": 40},
    "CenterCrop": {"height": 15, "width": 21},
    "CenterCrop enlarging": {"height": 60, "width": 50},
    "Resizing": {"height": 30, "width": 30},
    "Resizing with a crop": {"height": 30, "width": 30, "crop_to_aspect_ratio": True},
    "Resizing with a border": {"height": 30, "width": 30, "pad_to_aspect_ratio": True},
    "RandAugment": {"factor": 0.05, "num_ops": 6},
    "Mosaic": {},
}


@pytest.mark.parametrize("format", ["xyxy", "rel_center_xywh"])
@pytest.mark.parametrize("name", MOVERS)
def test_boxes_and_masks_stay_on_their_object(name, format):
    """Image `i` has one rectangle of the class `i + 1`. With "rel_", channels come first."""
    count, is_first = 4, format != "xyxy"
    corners = np.array([[[18 + i, 12, 30, 22 + i]] for i in range(count)], "float32")
    masks = np.zeros((count, 36, 48, 1), "int32")
    for i, ((left, top, right, bottom),) in enumerate(corners.astype(int)):
        masks[i, top:bottom, left:right] = i + 1
    masks = np.moveaxis(masks, -1, 1) if is_first else masks
    options = MOVERS[name] | ({"seed": 5} if name[:3] in ("Ran", "Mos") else {})
    options["data_format"] = "channels_first" if is_first else "channels_last"
    layer = getattr(layers, name.split()[0])(**options, bounding_box_format=format)
    given = {
        "boxes": bounding_boxes.convert_format(corners, "xyxy", format, 36, 48),
        "labels": np.arange(1, count + 1, dtype="uint8")[:, None],
    }
    images = np.repeat(masks * 50, 3, 1 if is_first else -1)
    result = layer({"images": images, "segmentation_masks": masks, "bounding_boxes": given})

    masks, moved = result["segmentation_masks"].numpy().squeeze(), result["bounding_boxes"]
    corners = bounding_boxes.convert_format(moved["boxes"], format, "xyxy", *masks.shape[1:])
    rows = zip(masks, to_array(corners), to_array(moved["labels"]), strict=True)
    for mask, boxes, labels in rows:
        assert set(labels) - {-1} == set(mask.flat) - {0}
        for label in set(labels) - {-1}:
            y, x = np.nonzero(mask == label)
            own = boxes[labels == label]
            hull = [*own[:, :2].min(0), *own[:, 2:].max(0)]
            assert hull == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=2)


@pytest.mark.parametrize("name", ["RandomFlip", "RandomTranslation", "RandomZoom", "Mosaic"])
def test_keras_s_draws_give_keras_s_boxes(name, rng, keras):
    ours, theirs = (getattr(k.layers, name)(**OPTIONS[name], **XYXY) for k in (kerasish, keras))
    drawn = theirs.get_random_transformation(np.zeros((3, 20, 30, 3), "float32"))
    corners = np.sort(rng.uniform(0, 20, (3, 2, 2, 2)), 2).reshape(3, 2, 4).astype("float32")
    given = {"boxes": corners, "labels": np.ones((3, 2), "int32")}
    tensors = nest.map_leaves(keras.ops.convert_to_tensor, given)
    expected = theirs.transform_bounding_boxes(tensors, drawn)
    assert_close(ours.transform_bounding_boxes(given, on_host(drawn)), expected, 1e-4)


def test_elastic_masks_get_their_image_s_field(rng):
    x = rng.integers(0, 200, (2, 20, 20, 1))
    layer = layers.RandomElasticTransform((1, 1), (1, 1), "nearest")
    result = layer({"images": x, "segmentation_masks": x})
    assert np.array_equal(result["images"], result["segmentation_masks"])
    assert not np.array_equal(result["images"], x)


def test_mix_up_joins_boxes_and_gives_a_mask_s_class_to_the_greater_share():
    drawn = {"mix_weight": [0.7, 0.2], "permutation_order": [1, 0], "input_shape": (2, 9, 9, 1)}
    layer, masks = layers.MixUp(**XYXY), np.full((2, 9, 9), [[[3]], [[5]]])
    assert np.all(to_array(layer.transform_segmentation_masks(masks, drawn)) == 3)
    given = {"boxes": np.array([[[0, 0, 1, 1]], [[2, 2, 4, 4]]]), "labels": np.array([[6], [8]])}
    mixed = layer.transform_bounding_boxes(given, drawn)
    assert to_array(mixed["labels"]).tolist() == [[6, 8], [8, 6]]
    assert to_array(mixed["boxes"])[..., 2].tolist() == [[1, 4], [4, 1]]


@pytest.mark.parametrize("count", [0, 2, 5])
def test_max_num_bounding_boxes_pads_and_cuts(count):
    given = {"boxes": np.ones((count, 4)), "labels": np.arange(count, dtype="uint8")}
    result = layers.MaxNumBoundingBoxes(3)({"images": np.ones((4, 4, 3)), "bounding_boxes": given})
    assert to_array(result["bounding_boxes"]["labels"]).tolist() == [*range(count), -1, -1, -1][:3]
    assert (
        to_array(result["bounding_boxes"]["boxes"])[:, 0].tolist() == ([1] * count + [-1] * 3)[:3]
    )


def test_a_model_of_dicts_keeps_exact_boxes_in_16_bits_and_is_saved(tmp_path):
    data = {
        "images": np.zeros((1, 10, 2000, 1), "float32"),
        "bounding_boxes": {"boxes": np.float32([[[1001, 1, 1503, 5]]]), "labels": np.int32([[2]])},
    }
    inputs = nest.map_leaves(lambda x: kerasish.Input(x.shape[1:], dtype=x.dtype.name), data)
    shift = layers.RandomTranslation((0.1, 0.1), 0, dtype="mixed_bfloat16", **XYXY)
    model = kerasish.Model(inputs, layers.MaxNumBoundingBoxes(2, **XYXY)(shift(inputs)))
    stated = model.output["bounding_boxes"]["labels"]
    assert (stated.shape, stated.dtype) == ((None, 2), "int32")
    assert ops.dtype(shift(data)["images"]) == "bfloat16"
    model.save(tmp_path / "model.keras")
    kerasish.saved_model.save(model, tmp_path / "folder")
    loaded = kerasish.models.load_model(tmp_path / "model.keras")
    for one in model, loaded, kerasish.saved_model.load(tmp_path / "folder"):
        boxes = one(data, training=True)["bounding_boxes"]["boxes"]
        assert to_array(boxes).tolist() == [[[1001, 2, 1503, 6], [-1] * 4]]


def test_a_subclass_s_methods_are_called():
    class AlwaysFlip(layers.RandomFlip):
        def get_random_transformation(self, data, training=True, seed=None):
            return {"flips": np.ones((len(data), 1, 1, 1), bool)}

    x = np.arange(40.0).reshape(20, 1, 2, 1)
    assert_close(AlwaysFlip("horizontal")(x), x[:, :, ::-1])


def test_families_load_when_a_config_names_them():
    script = """if True:
        import sys
        from kerasish import Model, layers
        assert "kerasish.layers.preprocessing.image_layer" not in sys.modules
        config = {"module": "keras.layers", "class_name": "MixUp", "config": {}}
        assert type(layers.deserialize(config)) is layers.MixUp
        from kerasish.layers import *
        RandomFlip, MelSpectrogram, Dense, Input, concatenate
    """
    subprocess.run([sys.executable, "-c", script], check=True)


BATCH = {"images": np.zeros((2, 4, 4, 3))}
BOXED = BATCH | {"bounding_boxes": {"boxes": np.ones((2, 1, 4)), "labels": np.ones((2, 1))}}


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: layers.MixUp()(BATCH | {"labels": np.array([3, 1])}), "got class ids"),
        (lambda: layers.MixUp()(BATCH | {"labels": np.eye(3)}), "a row for each of the 2"),
        (lambda: layers.RandomFlip()(BOXED), "bounding_box_format=None"),
        (lambda: layers.CutMix(**XYXY)(BOXED), "cannot move bounding boxes"),
        (lambda: layers.RandomElasticTransform(**XYXY)(BOXED), "cannot move bounding boxes"),
        (lambda: layers.RandomFlip()({"image": BATCH["images"]}), "expected 'images'"),
        (lambda: layers.RandomFlip()([BATCH["images"]] * 2), "or a dict"),
        (lambda: layers.RandomFlip()(BATCH | {"segmentation_masks": np.eye(3)[None]}), "size of"),
        (lambda: layers.RandomHue(0.1)(np.zeros((2, 4, 4, 1))), "RGB images"),
        (lambda: layers.RandomGaussianBlur(kernel_size=4), "odd sizes"),
        (lambda: setattr(layers.RandAugment(), "factor", 0.1), "would not change"),
        (lambda: layers.JaxLayer(abs), "does not offer JAX"),
    ],
)
def test_refusals(act, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        act()
