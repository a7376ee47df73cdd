"""Folders, shards, safe_mode, signatures, ExportArchive and KerasFileEditor."""

import json
import os
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import kerasish
from kerasish import TensorSpec, layers, ops, saved_model
from kerasish.base import registry
from kerasish.base.errors import FileError
from kerasish.models import load_model
from kerasish.saving import KerasFileEditor
from tests.support import assert_close, assert_identical

X = np.arange(6, dtype="float32").reshape(2, 3)


def stack(*units, keras=kerasish):
    dense = [keras.layers.Dense(n, name=f"d{i}") for i, n in enumerate(units)]
    return keras.Sequential([keras.Input((3,), name="x"), *dense])


@pytest.fixture
def keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    return pytest.importorskip("keras")


def test_a_name_without_a_suffix_gets_a_folder_and_the_last_save_wins(tmp_path):
    first, second, folder = stack(2), stack(2), tmp_path / "runs" / "model"
    for model, save in (
        (first, saved_model.save),
        (second, type(second).save),
        (first, type(first).export),
    ):
        save(model, folder)
        assert_close(load_model(folder)(X), model(X))
        served = saved_model.load(folder).signatures["serving_default"]
        assert_close([served(X)["d0"], served(x=X)["d0"]], [model(X)] * 2)
    with pytest.raises(TypeError, match=r"expected \['x'\] by name"):
        served(y=X)


def test_a_folder_loads_without_its_classes(tmp_path):
    class Net(kerasish.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.body = stack(4, 2)

        def call(self, x):
            return self.body(x) * 2

    (model := Net()).compile("adam", "mse")
    model.train_on_batch(X, y := np.ones((2, 2)))
    model.save(tmp_path)
    assert type(load_model(tmp_path, {"Net": Net})) is Net
    twin = load_model(tmp_path)
    assert_close(*([x.train_on_batch(X, y) for _ in range(2)] for x in (twin, model)))
    model.save(tmp_path, save_traces=False)
    with pytest.raises(FileError, match="custom_objects"):
        load_model(tmp_path)


def test_an_unbuilt_model_is_saved_without_weights(tmp_path):
    with pytest.warns(UserWarning, match="without weights"):
        kerasish.Sequential([layers.Dense(2)]).save(tmp_path / "m.keras")
    assert load_model(tmp_path / "m.keras")(X).shape == (2, 2)


def test_objects_go_through_json():
    def again(value, **options):
        text = json.dumps(kerasish.saving.serialize_keras_object(value))
        return kerasish.saving.deserialize_keras_object(json.loads(text), **options)

    assert again(b"\xffa") == b"\xffa" and again(lambda x: x + 1, safe_mode=False)(1) == 2
    with pytest.raises(ValueError, match="safe_mode=False"):
        again(layers.Lambda(lambda x: x + 1))


def test_shards_go_both_ways(keras, tmp_path):
    ours, theirs, index = stack(4, 2), stack(4, 2, keras=keras), tmp_path / "m.weights.json"
    for source, target in (ours, theirs), (theirs, stack(4, 2)), (ours, stack(4, 2)):
        source.save_weights(index, max_shard_size=50 / 2**30)
        target.load_weights(index)
        assert_identical(target.get_weights(), source.get_weights())
    stale = (shard := tmp_path / "m_00001.weights.h5").read_bytes()
    ours.save_weights(index, max_shard_size=50 / 2**30)
    shard.write_bytes(stale)
    with pytest.raises(FileError, match="different saves"):
        ours.load_weights(index)
    with pytest.raises(ValueError, match="48 bytes"):
        ours.save_weights(index, max_shard_size=40 / 2**30)


@pytest.mark.parametrize("can_link", [True, False])
def test_a_sharded_save_that_is_cut_short_leaves_the_old_weights_or_the_new(
    tmp_path, monkeypatch, can_link
):
    old, new, loaded, index = stack(4, 2), stack(4, 2), stack(4, 2), tmp_path / "m.weights.json"
    old.save_weights(index, max_shard_size=50 / 2**30)
    names, left, seen = sorted(os.listdir(tmp_path)), [], set()

    def limited(run):
        def act(*args):
            if run is link and not can_link:
                raise OSError("no links")
            left.pop()  # Its IndexError stands for any failure.
            return run(*args)

        return act

    link = os.link
    monkeypatch.setattr(os, "replace", limited(os.replace))
    monkeypatch.setattr(os, "link", limited(link))
    for steps in range(2 * len(names) + 1):
        left[:] = range(99)
        old.save_weights(index, max_shard_size=50 / 2**30)
        assert sorted(os.listdir(tmp_path)) == names
        left[:] = range(steps)
        with suppress(IndexError):
            new.save_weights(index, max_shard_size=50 / 2**30)
        loaded.load_weights(index)
        is_new = steps >= len(names)
        assert_identical(loaded.get_weights(), (new if is_new else old).get_weights())
        seen.add(is_new)
    assert seen == {False, True}


def test_no_shard_outside_the_index_s_folder_is_read(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    model, index, name = stack(4, 2), folder / "m.weights.json", "m_00000.weights.h5"
    model.save_weights(index, max_shard_size=1)
    text, outside = index.read_text(), (folder / name).rename(tmp_path / name)
    (folder / name).symlink_to(outside)
    for written in name, f"../{name}", outside.as_posix():
        index.write_text(text.replace(name, written))
        with pytest.raises(FileError, match="leads out of it"):
            model.load_weights(index)


def test_only_unsafe_mode_runs_a_lambda(keras, tmp_path, monkeypatch):
    scale, path = 3, tmp_path / "m.keras"
    for library, f in (
        (kerasish, lambda x, y=1: ops.abs(x) * scale + y),
        (keras, lambda x: x * scale + 1),
    ):
        library.Sequential([library.Input((3,)), library.layers.Lambda(f, name="f")]).save(path)
        for mode in True, None, 0:
            with pytest.raises(FileError, match="safe_mode=False"):
                load_model(path, safe_mode=mode)
        assert_close(load_model(path, safe_mode=False)(X), X * 3 + 1)
        assert_close(load_model(path, {"f": ops.negative}, safe_mode=False)(X), -X)
        assert __file__.encode() not in zipfile.ZipFile(path).read("config.json")
    monkeypatch.setattr(registry, "_is_safe_by_default", True)
    registry.enable_unsafe_deserialization()
    assert_close(load_model(path)(X), X * 3 + 1)
    with pytest.raises(FileError):
        load_model(path, safe_mode=True)


def test_an_export_archive(tmp_path):
    model, archive, offset = stack(2), kerasish.export.ExportArchive(), kerasish.Variable(2.0)
    with pytest.raises(ValueError, match="no endpoints"):
        archive.write_out(tmp_path)
    archive.track(model)
    archive.add_endpoint("serve", model.call, [TensorSpec((None, 3))])
    archive.add_endpoint("shifted", lambda a: {"b": model(a) + offset}, [TensorSpec((None, 3))])
    archive.add_variable_collection("biases", [model.layers[0].bias])
    archive.write_out(tmp_path, verbose=False)
    loaded = saved_model.load(tmp_path)
    assert_close(
        [loaded.serve(X), loaded.signatures["shifted"](a=X)["b"]], [model(X), model(X) + 2]
    )
    layer = saved_model.TFSMLayer(tmp_path)
    layer.loaded.biases[0].assign([1, 1])
    assert_close(layer(X), model(X) + 1)
    assert len(archive.variables) == 2 and len(layer.weights) == 3


def test_editing_a_file(keras, tmp_path, capsys):
    (source := stack(4, 2)).save(tmp_path / "m.keras")
    editor, target = KerasFileEditor(tmp_path / "m.keras"), stack(4, 5)
    assert editor.compare(source) == {"status": "success", "error_count": 0, "match_count": 4}
    assert editor.compare(target)["error_count"] == 2
    editor.delete_object("dense_1")
    editor.add_object("layers/head", {"0": np.ones((4, 5)), "2": np.ones(1)})
    editor.rename_object("head", "dense_1")
    editor.add_weights("layers/dense_1", {"1": np.ones(5)})
    editor.delete_weight("dense_1", "2")
    editor.summary()
    assert "    0: (4, 5) float64" in capsys.readouterr().out
    editor.save(tmp_path / "m.weights.h5")
    for model in target, stack(4, 5, keras=keras):
        model.load_weights(tmp_path / "m.weights.h5")
        assert_close(model.get_weights(), [*source.get_weights()[:2], np.ones((4, 5)), np.ones(5)])
    with pytest.raises(ValueError, match="layers/dense"):
        editor.delete_object("absent")


def test_a_manager_saves_at_intervals(tmp_path):
    step = kerasish.Variable(0, trainable=False)
    checkpoint = kerasish.Checkpoint(step=step, layer=layers.Dense(1))
    manager = kerasish.CheckpointManager(
        checkpoint, tmp_path, step_counter=step, checkpoint_interval=2
    )
    assert manager.restore_or_initialize() is None
    assert [bool(step.assign(i) is None or manager.save()) for i in range(4)] == [1, 0, 1, 0]
    checkpoint.read(tmp_path / "ckpt-1")
    assert (step.numpy(), checkpoint.save_counter.numpy()) == (0, 1)
