"""What `load_model` says of files that hold no model, and its limits."""

import io
import json
import pickle
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

from kerasish.base.errors import FileError
from kerasish.formats import config_text
from kerasish.models import load_model, model_from_json
from tests.formats.test_archive import X, Y, functional, predict, sequential
from tests.support import assert_identical


def saved(model, save_format="keras"):
    model.save(file := io.BytesIO(), save_format=save_format)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as out:
        for name, content in members.items():
            out.writestr(name, content)
    return file.getvalue()


def members_of(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b'{"class_name": "Sequential"}', "model_from_json"),
        (b"\x1f\x8b\x08\x00", "compressed"),
        (pickle.dumps([1]), "pickle"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (zipped({"m/data.pkl": ""}), "PyTorch"),
        (zipped({"m.h5": ""}), "unzip"),
        (zipped({"config.json": '{"a": 1}'}), "no model.weights.h5"),
        (zipped({"config.json": "{"}), "not JSON"),
        (b"PK\x03\x04 and no more", "truncated or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_told_for_what_it_is(content, message, tmp_path):
    (path := tmp_path / "m.keras").write_bytes(content)
    with pytest.raises(FileError, match=f"m.keras.*{message}"):
        load_model(path)


def test_tensorflow_files_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError):
        load_model(tmp_path / "absent.keras")
    with pytest.raises(IsADirectoryError, match=r"config\.json"):
        load_model(tmp_path)
    (tmp_path / "ckpt.index").touch()
    with pytest.raises(FileError, match="ckpt.*damaged"):
        sequential().load_weights(tmp_path / "ckpt")
    (tmp_path / "saved_model.pb").touch()
    for path in tmp_path, tmp_path / "saved_model.pb":
        with pytest.raises(FileError, match="damaged"):
            load_model(path)


@pytest.mark.parametrize("name", ["m.weights.h5", "m.h5"])
def test_weights_alone_are_sent_to_load_weights(name, tmp_path):
    sequential().save_weights(tmp_path / name)
    with pytest.raises(FileError, match="load_weights"):
        load_model(tmp_path / name)


def test_a_wrong_name_to_save_to_is_refused(tmp_path):
    model = sequential()
    for name, message in ("m.onnx", "use export"), ("m.weights.h5", "save_weights"):
        with pytest.raises(ValueError, match=message):
            model.save(tmp_path / name)
    model.save(tmp_path / "m.keras")
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "m.keras", overwrite=False)


def test_an_edited_config_and_a_newer_version_are_refused():
    members = members_of(saved(sequential()))
    edited = members | {"config.json": members["config.json"].replace(b"relu", b"tanh")}
    with pytest.raises(FileError, match="checksum"):
        load_model(io.BytesIO(zipped(edited)))
    with pytest.raises(FileError, match="Upgrade kerasish"):
        load_model(io.BytesIO(zipped(members | {"metadata.json": '{"kerasish_format": 2}'})))


def test_a_config_imports_nothing():
    config = json.loads(sequential().to_json())
    entry = {"module": "this", "class_name": "function", "config": "s", "registered_name": "s"}
    config["config"]["layers"][1]["config"]["activation"] = entry
    with pytest.raises(FileError, match="needs code of yours"):
        model_from_json(json.dumps(config))


def test_a_loop_in_the_graph_is_an_error():
    config = json.loads(functional().to_json())
    last = config["config"]["layers"][-1]
    last["inbound_nodes"][0]["args"][0]["config"]["keras_history"][0] = last["name"]
    with pytest.raises(FileError, match="loop"):
        model_from_json(json.dumps(config))


def test_limits_refuse_with_little_memory(keras, tmp_path):
    sequential(keras).save(tmp_path / "m.keras")
    members = members_of((tmp_path / "m.keras").read_bytes())
    wide = members["config.json"].replace(b'"units": 3', b'"units": 3000000000')
    files = {
        "bytes of weights": members | {"config.json": wide},
        "levels of nesting": members | {"config.json": "[" * 100_000},
        "lists and dicts": members | {"config.json": "[" + "[]," * 10**6},
        "67,108,864 bytes": members | {"config.json": b" " * (config_text.MOST_BYTES + 1)},
    }
    packed = {message: zipped(files[message], zipfile.ZIP_DEFLATED) for message in files}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as out:
        out.writestr("config.json", "{}")
        out.filelist[0].file_size = 1 << 31
    packed["would unpack"] = file.getvalue()
    tracemalloc.start()
    try:
        for message, content in packed.items():
            with pytest.raises(FileError, match=message):
                load_model(io.BytesIO(content))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(FileError, match="levels of nesting"):
        model_from_json('{"a":' * 200 + "1" + "}" * 200)


def damaged(content, rng):
    at, data = int(rng.integers(len(content))), bytearray(content)
    match rng.integers(4):
        case 0:
            data[at] ^= 1 << rng.integers(8)
        case 1:
            data[at : at + 16] = rng.bytes(len(data[at : at + 16]))
        case 2:
            data[at : at + 512] = bytes(len(data[at : at + 512]))
        case _:
            del data[at : at + int(rng.choice([1, len(data)]))]
    return bytes(data)


@pytest.mark.parametrize("save_format", ["keras", "h5"])
def test_fuzzed_files_give_the_right_model_or_a_clear_error(save_format, rng):
    model = functional()
    model.compile("adam", "mse")
    model.train_on_batch(X, Y)
    content, expected, refused = saved(model, save_format), predict(model), 0
    for _ in range(100):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                twin = load_model(io.BytesIO(damaged(content, rng)))
        except FileError:
            refused += 1
        else:
            assert_identical(predict(twin), expected)
            assert np.array_equal(twin.optimizer.iterations, 1)
    assert refused > 50
