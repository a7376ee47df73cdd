"""Whatever takes a path takes a URL, or refuses it by name. The `url` fixture sees local litter.

The callbacks, checkpoints, images and downloads have such tests of their own.
"""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import kerasish
from kerasish import callbacks, cli, layers, utils
from kerasish.base import paths
from kerasish.base.atomic import write_bytes
from kerasish.data import Dataset

X = np.ones((2, 1), "float32")


@pytest.fixture(params=["flat", "pathlib"])
def at(request, url):
    return lambda name: f"flat://b/{name}" if request.param == "flat" else Path(url, name)


def make(value=3.0):
    model = kerasish.Sequential([kerasish.Input((1,)), layers.Dense(1, use_bias=False)])
    model.set_weights([np.full((1, 1), value)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("name, zipped", [("m.keras", True), ("m.h5", True), ("m", False)])
def test_models(at, name, zipped):
    for value in 2.0, 3.0:
        make(value).save(at(name), zipped=zipped)
    with pytest.raises(FileExistsError):
        make(4.0).save(at(name), overwrite=False, zipped=zipped)
    (fresh := make(0.0)).load_weights(at(name))
    assert float(fresh(X)[0, 0]) == float(kerasish.models.load_model(at(name))(X)[0, 0]) == 3


def test_saved_graphs_and_their_assets(at):
    write_bytes(at("notes.txt"), b"notes")
    model = make()
    model.notes = kerasish.saved_model.Asset(at("notes.txt"))
    kerasish.saved_model.save(model, at("graph"))
    loaded = kerasish.saved_model.load(at("graph"))
    assert float(loaded(X)[0, 0]) == 3 and paths.read_bytes(loaded.notes.asset_path) == b"notes"


def test_backups(at):
    def run(*more):
        chosen = [callbacks.BackupAndRestore(at("backup"), double_checkpoint=True), *more]
        return make().fit(X, X, epochs=4, callbacks=chosen, verbose=0).history["loss"]

    with pytest.raises(ZeroDivisionError):
        run(callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (3 - epoch)))
    assert "backup.h5" in paths.list_dir(at("backup"))
    assert run()[-1] == make().fit(X, X, epochs=4, verbose=0).history["loss"][-1]


def test_folders_of_data(at):
    for name, level in ("a", 10), ("b", 20):
        write_bytes(at(f"data/{name}/1.txt"), name.encode())
        utils.save_img(at(f"data/{name}/1.png"), np.full((2, 2, 3), level), scale=False)
    options = {"shuffle": False, "verbose": False}
    texts, labels = next(iter(utils.text_dataset_from_directory(at("data"), **options)))
    images, _ = next(iter(utils.image_dataset_from_directory(at("data"), **options)))
    assert (list(texts), labels.tolist()) == (["a", "b"], [0, 1])
    assert images[:, 0, 0, 0].tolist() == [10, 20]
    found = Dataset.list_files(at("data/*/*.txt"), shuffle=False)
    assert [paths.read_bytes(name) for name in found] == [b"a", b"b"]


@pytest.mark.parametrize("kind", [layers.StringLookup, layers.TextVectorization])
def test_a_vocabulary_is_read_for_the_user_but_not_for_a_file(at, kind):
    write_bytes(at("words.txt"), b"cat\ndog\n")
    model = kerasish.Sequential([kind(vocabulary=at("words.txt"))])
    assert model.layers[0].get_vocabulary(False) == ["cat", "dog"]
    config = json.loads(model.to_json())
    config["config"]["layers"][-1]["config"]["vocabulary"] = str(at("words.txt"))
    with pytest.raises(ValueError, match="names the file"):
        kerasish.models.model_from_json(json.dumps(config))


def test_plots(at):
    pytest.importorskip("pydot")
    utils.plot_model(make(), at("m.dot"))
    assert paths.read_bytes(at("m.dot")).startswith(b"digraph")


def test_the_command_line(at, capsys):
    write_bytes(at("m.json"), make().to_json().encode())
    write_bytes(at("x.csv"), b"1\n2\n")
    make().save_weights(at("m.weights.h5"))
    for command in (
        ["convert", at("m.json"), at("m.keras"), "--weights", at("m.weights.h5")],
        ["summary", at("m.weights.h5")],
        ["summary", at("m.keras")],
        ["predict", at("m.keras"), at("x.csv"), "--output", at("y.npy")],
        ["predict", at("m.keras"), at("y.npy"), "--output", at("y.npy")],
    ):
        assert cli.main(list(map(str, command))) == 0, capsys.readouterr().err
    assert np.load(io.BytesIO(paths.read_bytes(at("y.npy")))).tolist() == [[9], [18]]


def test_what_must_be_local_says_so(at, monkeypatch):
    monkeypatch.setattr("kerasish.datasets.sources.ADDRESS", "flat://b/")
    with pytest.raises(ValueError, match="load_data: got the URL"):
        kerasish.datasets.mnist.load_data(at("mnist.npz"))
    monkeypatch.setenv("KERAS_HOME", str(at("home")))
    with pytest.raises(ValueError, match="KERAS_HOME: got the URL"):
        utils.get_file(origin="flat://b/a")


def test_onnx(at):
    onnx = pytest.importorskip("onnx")
    make().export(at("m.onnx"), format="onnx")
    onnx.checker.check_model(onnx.load_from_string(paths.read_bytes(at("m.onnx"))))
