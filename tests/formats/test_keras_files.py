"""Files of other versions, systems and dtypes of Keras's."""

import io
import json
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import kerasish as k
from kerasish import layers
from kerasish.base.errors import FileError
from kerasish.cli import main

X = np.array([[1, 2], [3, 0]])
EARLY = "_layer_checkpoint_dependencies"


def make(library, dtype=None):
    parts = library.layers.Embedding(5, 4, dtype=dtype), library.layers.Dense(2, dtype=dtype)
    return library.Sequential([library.Input((2,), dtype="int32"), *parts])


class Net(k.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.z, self.a = layers.Dense(1, use_bias=False), layers.Dense(1, use_bias=False)
        self.blocks = {key: layers.Dense(1, use_bias=False) for key in "qc"}

    def call(self, x):
        return self.z(x) + self.a(x) + self.blocks["q"](x) + self.blocks["c"](x)


def stack():
    dense = [layers.Dense(1, use_bias=False) for _ in range(7)]
    inner = k.Sequential(dense[1:3])
    return k.Sequential([k.Input((1,)), dense[0], layers.Dropout(0.1), inner, *dense[3:]])


def stack_groups(folder, step):
    names = [f"dense_{i * step}".removesuffix("_0") for i in range(5)]
    inner = [f"{folder}/sequential/{folder}/{name}" for name in names[:2]]
    return [f"{folder}/{names[0]}", *inner, *(f"{folder}/{name}" for name in names[1:])]


# Where each version put the weights, in the order of `weights`.
LAYOUTS = [
    ("2.13.1", stack, stack_groups(EARLY, 2)),
    ("2.13.1", stack, stack_groups(EARLY, 3)),
    ("2.14.0", stack, stack_groups(EARLY, 1)),
    ("3.0.5", stack, stack_groups("layers", 1)),
    ("2.13.1", Net, ["layers/dense", "a", "blocks/dense", "blocks/dense_1"]),
    ("2.15.0", Net, ["z", "layers/dense", "layers/dense_2", "layers/dense_1"]),
]


def weights_file(groups, slash):
    with h5py.File(out := io.BytesIO(), "w") as file:
        file.create_group("vars")
        for i, group in enumerate(groups):
            for end in range(1, len(names := group.split("/")), 2):
                file.require_group(f"{slash.join(names[: end + 1])}/vars")
            file[f"{group.replace('/', slash)}/vars/0"] = np.full((1, 1), i, "float32")
    return out


@pytest.mark.parametrize("slash", ["/", "\\"])
@pytest.mark.parametrize(("version", "make_model", "groups"), LAYOUTS)
def test_layouts(version, make_model, groups, slash):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as out:
        out.writestr("metadata.json", json.dumps({"keras_version": version}))
        out.writestr("config.json", "{}")
        out.writestr("model.weights.h5", weights_file(groups, slash).getvalue())
    for file in archive, weights_file(groups, slash):
        model = make_model()
        model(np.ones((1, 1)))
        model.load_weights(file)
        assert [x.item() for x in model.get_weights()] == list(range(len(groups)))


def test_a_vocabulary_in_an_archive_from_windows():
    config = {"name": "s", "layers": [{"class_name": "InputLayer", "config": {}}]}
    config["layers"][0]["config"] = {"name": "x", "batch_input_shape": [None, 1], "dtype": "int64"}
    with (
        h5py.File(weights := io.BytesIO(), "w") as file,
        zipfile.ZipFile(z := io.BytesIO(), "w") as out,
    ):
        for name, text in ("integer_lookup", "-1\r\n7\r\n5"), ("integer_lookup_2", "-1\r\n2\r\n1"):
            config["layers"].append({"class_name": "IntegerLookup", "config": {"name": name}})
            file.create_group(f"{EARLY}\\{name}/vars")
            out.writestr(f"m\\assets\\{EARLY}\\{name}\\vocabulary.txt", text)
        file.close()
        out.writestr("m\\metadata.json", json.dumps({"keras_version": "2.13.1"}))
        out.writestr("m\\config.json", json.dumps({"class_name": "Sequential", "config": config}))
        out.writestr("m\\model.weights.h5", weights.getvalue())
    model = k.models.load_model(z)
    assert model.predict_on_batch(np.array([[7], [5], [9]])).ravel().tolist() == [2, 1, 0]


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_bfloat16(keras, name, tmp_path):
    model = make(keras, "bfloat16")
    model.compile("adam", keras.losses.MeanSquaredError())
    model.train_on_batch(X, np.ones((2, 2, 2)))
    model.save(tmp_path / name)
    loaded, wide = k.models.load_model(tmp_path / name), make(k)
    wide.load_weights(tmp_path / name)
    for ours, wider, theirs in zip(loaded.weights, wide.weights, model.weights, strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy().astype("float32"))
        np.testing.assert_array_equal(wider, ours)
    assert loaded.weights[0].dtype == "bfloat16" and int(loaded.optimizer.iterations) == 1
    assert np.any(loaded.optimizer.variables[-1].numpy())


@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_quantized_files_say_so(keras, mode, tmp_path):
    model = make(keras)
    with warnings.catch_warnings(action="ignore"):
        model.quantize(mode)
    model.save(tmp_path / "m.keras")
    if mode == "float8":
        with pytest.raises(FileError, match="quantized to float8"):
            k.models.load_model(tmp_path / "m.keras")
    with pytest.raises(FileError, match="has quantized weights"):
        make(k).load_weights(tmp_path / "m.keras", skip_mismatch=True)


def test_shards_say_so_and_lora_loads_merged(keras, tmp_path):
    model, ours = make(keras), make(k)
    model.save_weights(tmp_path / "s.weights.json", max_shard_size=100 / 2**30)
    with pytest.raises(FileError, match="sharded weights"):
        ours.load_weights(tmp_path / "s_00000.weights.h5")
    with pytest.raises(FileError, match="sharded weights"):
        k.models.model_from_json((tmp_path / "s.weights.json").read_text())
    model.layers[1].enable_lora(2)
    model.layers[1].lora_kernel_b.assign(np.ones((2, 2)))
    model.save(tmp_path / "m.keras")
    ours.load_weights(tmp_path / "m.keras")
    np.testing.assert_allclose(ours.predict_on_batch(X), model.predict_on_batch(X), atol=1e-6)


def cubed(y_true, y_pred):
    return abs(y_true - y_pred) ** 3


@pytest.mark.parametrize("source", ["m.keras", "m.h5", "keras2.h5"])
def test_converting_keeps_the_optimizer_and_the_name_of_a_loss(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, y = make(k), np.ones((2, 2, 2))
    model.compile(k.optimizers.Adam(0.1), cubed, metrics=[cubed, "mae"])
    model.train_on_batch(X, y)
    model.save(source)
    if source == "keras2.h5":
        with h5py.File(source, "a") as file:
            del file.attrs["kerasish_format"]
    expected = [model.train_on_batch(X, y) for _ in range(2)]
    for target in "out.keras", "out.h5":
        assert main(["convert", source, target]) == 0
        twin = k.models.load_model(target, {"cubed": cubed})
        np.testing.assert_allclose([twin.train_on_batch(X, y) for _ in range(2)], expected, 1e-6)


def test_an_optimizer_that_would_be_lost_stops_a_conversion_and_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, y = make(k), np.ones((2, 2, 2))
    model.compile("adam", "mse")
    model.train_on_batch(X, y)
    model.save_weights("m.weights.h5")
    (tmp_path / "m.json").write_text(model.to_json())
    command = ["convert", "m.json", "out.keras", "--weights", "m.weights.h5"]
    assert main(command) == 1 and not (tmp_path / "out.keras").exists()
    assert main([*command, "--no-optimizer"]) == 0
    model.save("m", zipped=False)
    with h5py.File("m/model.weights.h5", "a") as file:
        del file["optimizer/vars/7"]
    assert main(["convert", "m", "other.keras"]) == 1
    with pytest.warns(UserWarning, match="state .* was not loaded"):
        twin = k.models.load_model("m")
    assert twin.test_on_batch(X, y) == model.test_on_batch(X, y)
    with pytest.raises(ValueError, match="compile with a new one"):
        twin.train_on_batch(X, y)
    twin.compile("adam", "mse")
    twin.train_on_batch(X, y)
