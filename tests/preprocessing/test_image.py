import os

import numpy as np
import pytest
from PIL import Image

import kerasish
from kerasish import layers
from kerasish.preprocessing import image
from kerasish.preprocessing.image import ImageDataGenerator
from tests.support import assert_close, assert_identical

NAMES = ["cats/1.png", "cats/2.JPG", "cats/more/3.png", "cats/z.bmp", "dogs/1.png", "dogs/2.jpeg"]
MOVES = {
    "rotation_range": 40, "width_shift_range": 0.2, "height_shift_range": 0.2, "shear_range": 10,
    "zoom_range": 0.3, "horizontal_flip": True, "vertical_flip": True,
}  # fmt: skip


@pytest.fixture
def pictures(rng):
    return rng.integers(256, size=(10, 6, 6, 3), dtype="uint8")


@pytest.fixture
def folder(tmp_path, rng):
    """Cats are dark, and dogs are bright."""
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pixels = rng.integers(100, size=(7, 9, 3), dtype="uint8") + 150 * name.startswith("dogs")
        Image.fromarray(pixels).save(tmp_path / name)
    for stray in "labels.csv", "cats/Thumbs.db", "dogs/notes.txt":
        (tmp_path / stray).write_text("not an image")
    return tmp_path


def take(iterator, count):
    return [next(iterator) for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        MOVES,
        MOVES | {"data_format": "channels_first", "fill_mode": "reflect"},
        MOVES | {"fill_mode": "constant", "cval": 9, "interpolation_order": 3},
        {"width_shift_range": 3, "height_shift_range": 3, "fill_mode": "wrap"},
        {"width_shift_range": [-0.3, 0.1], "height_shift_range": [-0.3, 0.1]},
        {"zoom_range": (0.5, 1), "channel_shift_range": 30, "rescale": 1 / 255},
        {"brightness_range": (0.5, 1.5), "preprocessing_function": np.sqrt},
        {"samplewise_center": True, "samplewise_std_normalization": True},
        {"featurewise_center": True, "featurewise_std_normalization": True, "rescale": 0.5},
        {"featurewise_center": True, "rotation_range": 30},
        {"featurewise_center": True, "zca_whitening": True, "zca_epsilon": 10},
    ],
)
def test_flow_equals_keras(legacy, pictures, options):
    x = pictures.transpose(0, 3, 1, 2) if "data_format" in options else pictures
    results = []
    for kind in ImageDataGenerator, legacy.image.ImageDataGenerator:
        generator = kind(**options)
        generator.fit(x, augment=True, rounds=2, seed=1)
        batches = generator.flow(x, np.arange(10), 4, sample_weight=np.arange(10) / 2, seed=2)
        results.append([len(batches), *take(batches, 5), batches[1]])
    assert_close(*results, tolerance=1e-3)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("random_rotation", (30, 0, 1, 2)),
        ("random_rotation", (30, 1, 0, 2)),
        ("random_shift", (0.3, 0.3, 0, 1, 2)),
        ("random_shear", (20, 0, 1, 2, "constant", 5)),
        ("random_zoom", ((0.5, 2), 0, 1, 2)),
        ("random_channel_shift", (50, 2)),
        ("random_brightness", ((0.5, 1.5),)),
        ("apply_brightness_shift", (0.7, False)),
        ("apply_affine_transform", (10, 1, -2, 5, 0.8, 1.1, 0, 1, 2)),
    ],
)
def test_functions_equal_keras(legacy, pictures, name, arguments):
    results = []
    for module in image, legacy.image:
        np.random.seed(0)
        results.append(getattr(module, name)(pictures[0].astype("float32") - 9, *arguments))
    assert_close(*results, tolerance=1e-3)


@pytest.mark.parametrize("size", [(2, 5), (8, 4)])
def test_smart_resize_equals_keras(keras, pictures, size):
    for x in pictures.astype("float32"), pictures[0].astype("float32"):
        expected = keras.preprocessing.image.smart_resize(x, size)
        assert_close(image.smart_resize(x, size), expected, 1e-3)


def test_geometry_is_right_on_an_oblong_image(rng):
    x = rng.random((4, 10, 1))
    assert_close(ImageDataGenerator().apply_transform(x, {"theta": 180}), x[::-1, ::-1])
    for option, axis, pixels in ("width_shift_range", 1, 5), ("height_shift_range", 0, 2):
        moved = ImageDataGenerator(**{option: [0.5]}, fill_mode="constant").random_transform(x)
        kept = np.abs(moved).sum(axis=(1 - axis, 2)) > 0
        assert kept.sum() == pixels and np.isin(moved[moved > 0].round(9), x.round(9)).all()


def test_float16_batches_are_the_same_images(pictures):
    half, single = (
        ImageDataGenerator(dtype=dtype, **MOVES).flow(pictures, seed=0)[0]
        for dtype in ("float16", "float32")
    )
    assert half.dtype == "float16"
    assert_close(half, single, 1e-3)


def test_brightness_works_on_images_from_0_to_1():
    x = np.array([[[0.2], [0.8]]])
    assert_close(ImageDataGenerator().apply_transform(x, {"brightness": 2}), [[[0.4], [1]]])


def test_a_seed_pairs_images_with_masks_and_leaves_numpy_alone(pictures):
    expected = np.random.get_state()[1].copy(), np.random.get_state()[2]
    left, right = (ImageDataGenerator(**MOVES).flow(pictures, batch_size=4, seed=1) for _ in "ab")
    assert_identical(take(left, 4), take(right, 4))
    left.on_epoch_end(), right.on_epoch_end()
    assert_identical(left[0], right[0])
    assert_identical(np.random.get_state()[1:3], expected)


def test_flow_splits_every_array_and_changes_none(pictures, tmp_path):
    x, rows = pictures.astype("float32"), np.arange(10)
    generator = ImageDataGenerator(rescale=2, validation_split=0.2)
    options = {"shuffle": False, "sample_weight": rows, "save_to_dir": tmp_path / "out"}
    for subset, part in ("validation", slice(2)), ("training", slice(2, None)):
        batch = generator.flow((x, rows), rows % 2, subset=subset, **options).next()
        assert_identical(batch, ([x[part] * 2, rows[part]], rows[part] % 2, rows[part]))
    assert_identical(x, pictures)
    assert len(os.listdir(tmp_path / "out")) == 10
    with pytest.raises(ValueError, match="different classes"):
        generator.flow(x, rows // 5, subset="training")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_mode": "binary", "color_mode": "grayscale", "subset": "training"},
        {"class_mode": "sparse", "classes": ["dogs", "cats"], "subset": "validation"},
        {"class_mode": "input", "color_mode": "rgba", "interpolation": "bicubic"},
        {"class_mode": None, "classes": ["."], "shuffle": False, "keep_aspect_ratio": True},
    ],
)
def test_flow_from_directory_equals_keras(legacy, folder, options, capsys):
    results = []
    for kind in ImageDataGenerator, legacy.image.ImageDataGenerator:
        generator = kind(validation_split=0.5, **MOVES)
        it = generator.flow_from_directory(folder, (5, 5), batch_size=4, seed=0, **options)
        facts = it.filenames, it.filepaths, it.class_indices, it.samples, it.image_shape
        results.append((facts, [it.classes, it.labels, *take(it, 3)]))
    assert results[0][0] == results[1][0]
    assert_close(results[0][1], results[1][1], 1e-3)
    ours, theirs = capsys.readouterr().out.splitlines()
    assert ours == theirs


@pytest.mark.parametrize("from_table", [False, True])
def test_subsets_from_two_generators_never_share_files(folder, from_table):
    def subset(name, fraction):
        generator = ImageDataGenerator(validation_split=fraction)
        if from_table:
            return generator.flow_from_dataframe(table(), folder, y_col="legs", subset=name)
        return generator.flow_from_directory(folder, subset=name)

    training = subset("training", 0.1)
    with pytest.raises(ValueError, match="files are in both"):
        subset("validation", 0.7)
    training, validation = subset("training", 0.7), subset("validation", 0.7)
    assert set(training.filenames).isdisjoint(validation.filenames)


def test_hidden_files_are_skipped_and_a_broken_image_is_named(folder):
    for name in ".ipynb_checkpoints/a.png", "cats/._1.png", "dogs/.cache/a.png", "dogs/cut.png":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes((folder / NAMES[0]).read_bytes()[:80])
    batches = ImageDataGenerator().flow_from_directory(folder, (4, 4))
    assert batches.class_indices == {"cats": 0, "dogs": 1}
    assert sorted(batches.filenames) == [*NAMES, "dogs/cut.png"]
    with pytest.raises(OSError, match="dogs/cut.png' cannot be read"):
        next(batches)


def table():
    return {
        "filename": NAMES,
        "class": ["b", "b", "c", "a", "a", "b"],
        "pet": [name[:3] for name in NAMES],
        "tags": [["x"], ["x", "y"], "z", ["z", "y"], [], ("y",)],
        "age": [1.5, 2, 3, 4, 5, 6],
        "legs": [4, 4, 3, 4, 4, 2],
    }


@pytest.mark.parametrize(
    "options",
    [
        {"weight_col": "age"},
        {"class_mode": "sparse", "classes": ["b", "a"], "subset": "training"},
        {"class_mode": "binary", "y_col": "pet", "validate_filenames": False},
        {"y_col": "tags"},
        {"y_col": "tags", "classes": ["y"]},
        {"class_mode": "raw", "y_col": "legs", "subset": "validation"},
        {"class_mode": "raw", "y_col": ["age", "legs"]},
        {"class_mode": "multi_output", "y_col": ["age", "legs"]},
        {"class_mode": None, "y_col": None},
    ],
)
def test_flow_from_dataframe_equals_keras(legacy, folder, options, capsys):
    frame = pytest.importorskip("pandas").DataFrame(table(), index=range(6, 0, -1))
    results = []
    for kind in ImageDataGenerator, legacy.image.ImageDataGenerator:
        it = kind(validation_split=0.4).flow_from_dataframe(
            frame, str(folder), target_size=(4, 5), batch_size=4, seed=0, **options
        )
        facts = it.filenames, getattr(it, "class_indices", None), getattr(it, "classes", None)
        results.append((facts, take(it, 3)))
    assert results[0][0] == results[1][0]
    assert_close(results[0][1], results[1][1])
    ours, theirs = capsys.readouterr().out.splitlines()
    assert ours == theirs


def test_a_table_may_be_a_dict_with_int_classes_and_missing_files(folder):
    (folder / NAMES[0]).unlink()
    with pytest.raises(ValueError, match="1 of 6 rows name no image.*validate_filenames=True"):
        ImageDataGenerator().flow_from_dataframe(table(), folder, y_col="legs")
    with pytest.warns(UserWarning, match="1 of 6 rows name no image file, such as .*1.png"):
        batches = ImageDataGenerator().flow_from_dataframe(
            table(), folder, y_col="legs", validate_filenames=True
        )
    assert (batches.class_indices, batches.classes) == ({2: 0, 3: 1, 4: 2}, [2, 1, 2, 2, 0])


def test_a_model_learns_from_a_folder(folder):
    generator = ImageDataGenerator(rescale=1 / 255, **MOVES)
    options = {"target_size": (4, 4), "class_mode": "binary", "batch_size": 4}
    training = generator.flow_from_directory(folder, **options)
    test = generator.flow_from_directory(folder, shuffle=False, **options)
    next(test)
    model = kerasish.Sequential([layers.Flatten(), layers.Dense(1, "sigmoid")])
    model.compile(kerasish.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    history = model.fit(training, epochs=25, validation_data=test, verbose=0).history
    assert history["val_accuracy"][-1] == 1
    assert_identical(model.predict(test, verbose=0)[:, 0].round(), test.classes)


def test_mistakes_are_pointed_out(folder, pictures):
    plain = ImageDataGenerator()
    shrinking = ImageDataGenerator(preprocessing_function=lambda x: x[:1])
    for attempt, message in [
        (lambda: ImageDataGenerator(rotation=5), "mean 'rotation_range'"),
        (lambda: ImageDataGenerator(1 / 255), "write rescale="),
        (lambda: ImageDataGenerator(fill_mode="edge"), "'nearest'"),
        (lambda: ImageDataGenerator(brightness_range=0.2), "two numbers"),
        (lambda: ImageDataGenerator(width_shift_range="0.1"), "a list of numbers"),
        (lambda: plain.flow_from_dataframe(table(), folder, has_ext=False), "has_ext=False"),
        (lambda: plain.flow(pictures[0]), r"x\[None\]"),
        (lambda: plain.flow(pictures, [1]), "10 images and 1 rows of y"),
        (lambda: plain.flow(pictures, subset="validation"), "needs a validation_split"),
        (lambda: plain.flow_from_directory(folder / "dogs"), "a folder for each class"),
        (lambda: plain.flow_from_dataframe(table(), folder, "filenames"), "mean 'filename'"),
        (lambda: plain.flow_from_dataframe(table(), folder / "x"), "Check `directory`"),
        (lambda: plain.flow_from_dataframe(table(), folder, class_mode="binary"), "two classes"),
        (lambda: plain.apply_transform(pictures[0], {"thet": 1}), "mean 'theta'"),
        (lambda: next(shrinking.flow(pictures)), r"gave shape \(1, 6, 3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.raises(ValueError, match=r"Call \.fit"):
        ImageDataGenerator(featurewise_center=True).standardize(pictures[0])


def test_images_are_read_from_and_saved_to_a_url(folder, url):
    from kerasish.base import atomic, paths

    for name in paths.files_under(folder):
        atomic.write_bytes(f"flat://b/{name}", (folder / name).read_bytes())
    options = {"target_size": (4, 4), "shuffle": False, "save_to_dir": url, "save_prefix": "../"}
    here, there = (
        ImageDataGenerator().flow_from_directory(x, **options) for x in (folder, "flat://b")
    )
    assert here.filenames == there.filenames
    assert_identical(here[0], there[0])
    assert len(paths.list_dir(url)) == 2 * here.samples
    assert ImageDataGenerator().flow_from_dataframe(table(), "flat://b", y_col="legs").samples == 6
