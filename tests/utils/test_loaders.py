"""What `tests/data/dataset/test_against_tensorflow.py` cannot check, since Keras differs."""

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import kerasish
from kerasish import layers, utils
from kerasish.data import Dataset


@pytest.fixture
def photos(tmp_path):
    """Ten of each class. A picture's level is its number, plus 100 for a dog."""
    for label, name in enumerate(["cat", "dog"]):
        (tmp_path / name).mkdir()
        for i in range(10):
            Image.new("L", (5, 4), 100 * label + i).save(tmp_path / name / f"{i}.png")
    return tmp_path


def images(folder, **options):
    return utils.image_dataset_from_directory(folder, **{"image_size": 2, "verbose": 0} | options)


def levels(ds):
    return [int(image[0, 0, 0]) for image, _ in ds.unbatch()]


def test_every_mode_is_read_and_strays_are_not(photos, capsys):
    odd = photos / "odd"
    for hidden in odd / ".ipynb_checkpoints", photos / "__MACOSX", photos / ".git":
        hidden.mkdir(parents=True)
        (hidden / "x.png").write_text("no image")
    for stray in odd / "._1.jpg", odd / "Thumbs.db", photos / "LICENSE":
        stray.write_text("no image")
    grey = Image.new("RGB", (8, 8), (80, 80, 80))
    grey.save(odd / "a.JPG")
    grey.convert("CMYK").save(odd / "b.Jpeg")
    grey.convert("RGBA").save(odd / "c.png")
    grey.quantize().save(odd / "d.png", transparency=b"\x80")
    grey.save(odd / "e.gif", save_all=True, append_images=[grey.point(lambda _: 0)])
    grey.save(odd / "f.bmp")
    grey.save(odd / "png in disguise.jpg", "PNG")
    ds = images(photos, verbose=True, shuffle=False)
    assert ds.class_names == ["cat", "dog", "odd"] and levels(ds)[20:] == [80] * 7
    assert capsys.readouterr().out == (
        "Found 27 files belonging to 3 classes.\n"
        f"Skipped 2 other files, such as {str(odd / 'Thumbs.db')!r}.\n"
    )


def test_a_broken_image_is_named_by_fit(photos):
    model = kerasish.Sequential([layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse")
    path = photos / "dog" / "7.png"
    path.write_bytes(path.read_bytes()[:45])
    with pytest.raises(ValueError, match=r"7\.png' cannot be read as an image"):
        model.fit(images(photos, batch_size=4), verbose=0)


def test_subsets_keep_their_files_and_labels_while_training_is_reshuffled(photos):
    options = {"validation_split": 0.25, "seed": 1, "batch_size": 4}
    training = images(photos, subset="training", **options)
    validation = images(photos, subset="validation", **options)
    both = images(photos, subset="both", **options)
    assert [ds.file_paths for ds in both] == [training.file_paths, validation.file_paths]
    assert (len(training), len(validation)) == (4, 2)
    assert levels(training) != levels(training) and levels(both[1]) == levels(both[1])
    assert len(set(levels(training) + levels(validation))) == 20
    assert all((x[:, 0, 0, 0] // 100 == y).all() for x, y in training)
    with pytest.raises(AttributeError, match="before you call map"):
        _ = training.cache().class_names


@pytest.mark.parametrize("other", [{"seed": 2}, {"validation_split": 0.6}, {"shuffle": False}])
@pytest.mark.parametrize("first, second", [("training", "validation"), ("validation", "training")])
def test_subsets_that_overlap_are_refused(photos, other, first, second):
    options = {"training": {"validation_split": 0.5, "seed": 1, "label_mode": None}}
    options["validation"] = options["training"] | other
    images(photos, subset=first, **options[first])
    for _ in range(2):
        with pytest.raises(ValueError, match="files are in both"):
            images(f"{photos}/", subset=second, **options[second])
    images(photos, subset=second, **options[first])


def test_a_subset_after_a_whole_pair_needs_its_own_other_half(photos):
    def subset(name, seed):
        return images(photos, validation_split=0.5, subset=name, seed=seed)

    _, first = subset("both", 1)
    second = subset("validation", 2)
    with pytest.raises(ValueError, match="files are in both"):
        levels(second)
    training = subset("training", 2)
    assert len(set(levels(training) + levels(second))) == 20 and len(levels(first)) == 10
    subset("training", 3)
    with pytest.raises(ValueError, match="files are in both"):
        levels(second)


def test_an_unshuffled_split_that_lacks_a_class_warns(photos):
    with pytest.warns(UserWarning, match="not have the same classes"):
        images(photos, validation_split=0.2, subset="both", shuffle=False)
    with pytest.raises(ValueError, match="ignores the seed"):
        images(photos, validation_split=0.2, subset="validation", shuffle=False, seed=1)


def test_predictions_are_in_the_order_of_file_paths(photos):
    ds = images(photos, batch_size=3, validation_split=0.25, subset="training", seed=1)
    predicted = kerasish.Sequential([layers.Identity()]).predict(ds, verbose=0)[:, 0, 0, 0]
    assert predicted.tolist() == [100 * ("dog" in p[-9:]) + int(p[-5]) for p in ds.file_paths]


def test_a_directory_may_be_a_url(tmp_path_factory, url):
    local = tmp_path_factory.mktemp("texts")
    for name in "a/2.txt", "a/1/9.txt", "a/1.txt", "a/.old/1.txt", "b/1.txt", "b/x.md":
        (local / name).parent.mkdir(parents=True, exist_ok=True)
        (local / name).write_text(name)
        with fsspec.open(f"{url}/{name}", "w") as file:
            file.write(name)
    for folder in url, local:
        ds = utils.text_dataset_from_directory(folder, shuffle=False, verbose=False)
        texts, labels = next(iter(ds))
        assert texts.tolist() == ["a/1.txt", "a/2.txt", "a/1/9.txt", "b/1.txt"]
        assert labels.tolist() == [0, 0, 0, 1]
        found = Dataset.list_files(f"{folder}/**/1.txt", shuffle=False)
        assert list(found) == [f"{folder}/a/1.txt", f"{folder}/b/1.txt"]


def test_links_are_followed_on_request(photos):
    (photos / "cat" / "more").symlink_to(photos / "dog")
    assert [len(images(photos, follow_links=x).file_paths) for x in (False, True)] == [20, 30]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"validation_split": 0.2, "subset": "training"}, "without a seed"),
        ({"validation_split": 0.2, "seed": 1}, "only one of"),
        ({"validation_split": 20, "seed": 1, "subset": "both"}, "validation_split=20"),
        ({"validation_split": 0.01, "seed": 1, "subset": "both"}, "holds out none"),
        ({"class_names": ["cat", "cow"]}, r"some of the folders \['cat', 'dog'\]"),
        ({"class_names": ["cat"], "label_mode": "binary"}, "needs 2 classes"),
        ({"class_names": ["cat"], "labels": None}, "only with labels='inferred'"),
        ({"labels": [0, 1]}, "each of the 20 files"),
        ({"labels": [1, 2] * 10, "label_mode": "categorical"}, "classes from 0 to 1"),
        ({"label_mode": "sparse"}, "label_mode='sparse'"),
        ({"interpolation": "gaussian"}, "interpolation='gaussian'"),
        ({"crop_to_aspect_ratio": True, "pad_to_aspect_ratio": True}, "Choose one"),
        ({"format": "grain"}, "format='grain'"),
        ({"target_size": 2}, "unknown argument 'target_size'"),
    ],
)
def test_bad_arguments(photos, options, message):
    with pytest.raises(ValueError, match=message):
        images(photos, **options)


def test_wrong_folders(photos):
    with pytest.raises(FileNotFoundError, match="not a directory"):
        images(photos / "cow")
    with pytest.raises(ValueError, match="or pass labels=None"):
        images(photos / "cat")
    assert next(iter(images(photos / "cat", labels=None))).shape == (10, 2, 2, 3)


def texts(folder, content, **options):
    (folder / "a.txt").write_bytes(content)
    ds = utils.text_dataset_from_directory(folder, None, batch_size=None, verbose=0, **options)
    return next(iter(ds))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    assert texts(tmp_path, f"café{end}noir{end}".encode(encoding)) == "café\nnoir\n"


def test_other_encodings_and_cut_characters(tmp_path):
    for content in "café".encode("cp1252"), "cafe".encode("utf-16-le"):
        with pytest.raises(ValueError, match=r"a\.txt'.* not utf-8 text.*encoding="):
            texts(tmp_path, content)
    assert texts(tmp_path, "café".encode("cp1252"), encoding="cp1252") == "café"
    assert texts(tmp_path, "café".encode(), max_length=4) == "caf"
    assert texts(tmp_path, b"") == ""


def test_shuffled_windows_keep_their_targets_from_any_source(tmp_path):
    x = np.arange(40.0)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = x
        for source in x, list(x), pd.Series(x, range(40, 0, -1)), file["x"]:
            ds = utils.timeseries_dataset_from_array(source, x[5:], 5, shuffle=True, batch_size=50)
            (windows, targets), (_, again) = ds.repeat(2)
            assert (windows == targets[:, None] + np.arange(-5, 0)).all()
            assert sorted(targets.numpy()) == list(x[5:]) and (targets != again).any()
    for options in {"sequence_length": 41}, {"sequence_length": 2, "start_index": 39}:
        with pytest.raises(ValueError, match="no window"):
            utils.timeseries_dataset_from_array(x, None, **options)
    with pytest.raises(ValueError, match="end_index=41"):
        utils.timeseries_dataset_from_array(x, None, 2, end_index=41)


def test_split_dataset_parts_never_mix(photos, tmp_path):
    left, right = utils.split_dataset(images(photos, batch_size=3), 0.7)
    assert (len(left), len(right)) == (5, 2)
    assert levels(left) == levels(left) and len(set(levels(left) + levels(right))) == 20
    parts = utils.split_dataset(Dataset.range(7).shuffle(7).filter(lambda _: True), 0.5, 0.5)
    assert sorted(int(i) for part in parts for i in part) == list(range(7))
    np.save(tmp_path / "x.npy", np.arange(9))
    columns = {"a": np.load(tmp_path / "x.npy", mmap_mode="r"), "b": np.arange(9)}
    rows = [row for part in utils.split_dataset(columns, 2, shuffle=True) for row in part]
    assert all(row["a"] == row["b"] for row in rows) and len({row["a"] for row in rows}) == 9
    left, right = utils.split_dataset(torch.utils.data.TensorDataset(torch.arange(5)), 3)
    assert [x.tolist() for (x,) in torch.utils.data.DataLoader(right, 9)] == [[3, 4]]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((np.ones(5),), "expected left_size or right_size"),
        ((np.ones(5), 5), "leave some on each side"),
        ((np.ones(5), 3, 3), "fit in 5"),
        ((np.ones(5), 80.0), "between 0 and 1"),
        (((np.ones(5), np.ones(4)), 2), "same length"),
        ((Dataset.range(3).repeat(), 2), "infinite"),
        ((Dataset.range(3).map(np.ones), 2), "one shape"),
    ],
)
def test_bad_splits(arguments, message):
    with pytest.raises(ValueError, match=message):
        utils.split_dataset(*arguments)
