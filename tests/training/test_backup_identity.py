"""The backup of another run is refused, and that of the same run never is."""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, layers, losses, ops, optimizers, regularizers
from kerasish.base import leases
from kerasish.callbacks import BackupAndRestore
from kerasish.data import Dataset
from kerasish.training import backup_files, data_identity
from tests.callbacks.runs import X, Y
from tests.callbacks.test_backup_and_restore import (
    PowerCutError,
    assert_same,
    cut_at,
    exit_cleanly,
    restart,
)

LAST_CHANGED = np.concatenate([Y[:-1], 1 - Y[-1:]])


class Scale(layers.Layer):
    def __init__(self, by):
        super().__init__()
        self.factor = by

    def call(self, x):
        return x * self.factor


class Rows(kerasish.utils.PyDataset):
    def __init__(self, y):
        self.data = {"x": X, "y": y}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.data["x"][index::4], np.asarray(self.data["y"])[index::4]


class OnDisk(Rows):
    def __init__(self, path):
        self.path = path

    def __getitem__(self, index):
        return X[index::4], np.load(self.path)[index::4]


class NamingItsState(Rows):
    def __init__(self, y):
        self.labels = y

    def __getitem__(self, index):
        return X[index::4], self.labels[index::4]

    def state_dict(self):
        return {}

    def load_state_dict(self, state): ...


def power(p):
    return lambda y_true, y_pred: ops.mean(ops.abs(y_true - y_pred) ** p, -1)


def train(folder, *more, rate=0.1, penalty=None, by=2, data=None, fit=None, **compile):
    stack = [Scale(by), layers.Dropout(rate), layers.Dense(3, kernel_regularizer=penalty)]
    model = kerasish.Sequential(stack)
    model.compile(**{"optimizer": "adam", "loss": "mse"} | compile)
    arguments = {"epochs": 2, "verbose": 0} | (fit or {})
    model.fit(*data or (X, Y), callbacks=[BackupAndRestore(folder), *more], **arguments)
    return model


def cut(folder, *more, **options):
    with pytest.raises(PowerCutError):
        train(folder, *more, cut_at("on_epoch_begin", 2), **options)
    restart()


def tensors(y):
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    return [torch.utils.data.DataLoader(rows, 11, shuffle=True)]


def slices(y=Y):
    return Dataset.from_tensor_slices((X, y))


def endless(y):
    while True:
        yield X, y


def decay(steps):
    return optimizers.Adam(optimizers.schedules.CosineDecay(0.1, steps))


OTHERS = {
    "rate=0.1, this run rate=0.5": lambda new: {"rate": 0.5 if new else 0.1},
    "by=2, this run by=3": lambda new: {"by": 2 + new},
    "regularizer=None": lambda new: {"penalty": "l2" if new else None},
    "l2=0.1.*l2=1.1": lambda new: {"penalty": regularizers.L2(0.1 + new)},
    "delta=1.*delta=2": lambda new: {"loss": losses.Huber(1 + new)},
    "given 0=2.*given 0=3": lambda new: {"loss": power(2 + new)},
    "function.code": lambda new: {
        "loss": [lambda a, b: (a - b) ** 2, lambda a, b: abs(a - b)][new]
    },
    "loss_weights=1": lambda new: {"loss_weights": 1 + new},
    "learning_rate=0.5": lambda new: {"optimizer": optimizers.SGD(0.5 / (1 + new))},
    "momentum=0.5": lambda new: {"optimizer": optimizers.SGD(momentum=0.5 * new)},
    "decay_steps=10": lambda new: {"optimizer": decay(10 + new)},
    "data, y: other values": lambda new: {"data": (X, LAST_CHANGED if new else Y)},
    "sample_weight: other": lambda new: {"fit": {"sample_weight": 1 + new * (np.arange(44) > 42)}},
    "sample_weight: the backup": lambda new: {"fit": {"class_weight": {0: 2} if new else None}},
    "batch_size=32": lambda new: {"fit": {"batch_size": 32 + new}},
    "validation data, y": lambda new: {"fit": {"validation_data": (X, Y + new)}},
    r"Rows.data\['y'\]: other": lambda new: {"data": [Rows(LAST_CHANGED if new else Y)]},
    r"tensors\[1\]: other": lambda new: {"data": tensors(LAST_CHANGED if new else Y)},
    "array .*: other": lambda new: {"data": [slices(LAST_CHANGED if new else Y).batch(11)]},
    r"'y'\]: other values": lambda new: {
        "data": [Rows(pytest.importorskip("polars").DataFrame(Y + new))]
    },
    "labels: other": lambda new: {"data": [NamingItsState(Y + new)]},
    "rows=": lambda new: {"data": [slices().skip(new).take(22).batch(11)]},
    "generator.y: other": lambda new: {"data": [endless(Y + new)], "fit": {"steps_per_epoch": 2}},
}


@pytest.mark.parametrize("words", OTHERS)
def test_another_runs_backup_is_refused_and_stays(words, tmp_path):
    cut(tmp_path, **OTHERS[words](0))
    before = (tmp_path / "backup.h5").read_bytes()
    with pytest.raises(ValueError, match=f"(?s)another run.*({words})"):
        train(tmp_path, **OTHERS[words](1))
    assert (tmp_path / "backup.h5").read_bytes() == before
    epochs = []
    note = callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    train(tmp_path, note, **OTHERS[words](0))
    assert epochs == [1]


@pytest.mark.parametrize("kind", ["named", "mapped"])
def test_a_file_counts_by_its_content_wherever_it_is(kind, tmp_path, monkeypatch):
    def data(name):
        path = tmp_path / f"{name}.npy"
        return [OnDisk(path)] if kind == "named" else (X, np.load(path, "r"))

    monkeypatch.setattr(data_identity, "_BLOCK_BYTES", 24)
    monkeypatch.setattr(data_identity, "_BLOCKS", 2)
    np.save(tmp_path / "first.npy", Y)
    np.save(tmp_path / "other.npy", LAST_CHANGED)
    shutil.copy(tmp_path / "first.npy", tmp_path / "copy.npy")
    cut(tmp_path / "backup", data=data("first"))
    with pytest.raises(ValueError, match="another run"):
        train(tmp_path / "backup", data=data("other"))
    assert train(tmp_path / "backup", data=data("copy")).history.epoch == [0, 1]


def test_fewer_epochs_are_refused_and_more_go_on(tmp_path):
    train(tmp_path)
    restart()
    with pytest.raises(ValueError, match="beyond epochs=1"):
        train(tmp_path, fit={"epochs": 1})
    assert train(tmp_path, fit={"epochs": 3}).history.epoch == [0, 1, 2]


def test_the_same_objects_go_on_though_training_has_changed_their_settings(tmp_path):
    def anneal(epoch, logs):
        model.layers[0].rate, model.optimizer.learning_rate = 0.1 * (epoch + 2), 0.1 / (epoch + 1)

    model = kerasish.Sequential([layers.Dropout(0.1), layers.Dense(3)])
    model.compile("adam", "mse")
    listed = [BackupAndRestore(tmp_path), callbacks.LambdaCallback(on_epoch_begin=anneal)]
    with pytest.raises(PowerCutError):
        model.fit(X, Y, epochs=3, verbose=0, callbacks=[*listed, cut_at("on_train_batch_end", 3)])
    model.fit(X, Y, epochs=3, verbose=0, callbacks=listed)
    assert int(model.optimizer.iterations) == 6


@pytest.mark.parametrize("store", ["memory", "flat"])
def test_a_backup_at_a_url(store, url):
    folder = url if store == "memory" else "flat://bucket/run/"
    cut(folder)
    resumed = train(folder)
    kerasish.utils.set_random_seed(0)
    assert_same(resumed, train(folder))
    assert "call-2/backup.h5" in kerasish.base.paths.files_under(folder)
    exit_cleanly()
    assert not kerasish.base.paths.files_under(folder)


def test_a_cell_with_two_calls_goes_on_when_it_is_run_again(tmp_path):
    steps = []
    note = callbacks.LambdaCallback(on_train_batch_end=lambda *_: steps.append(1))
    first = train(tmp_path)
    with pytest.raises(PowerCutError):
        train(tmp_path, cut_at("on_epoch_begin", 2), loss="mae")
    assert_same(train(tmp_path, note), first)
    train(tmp_path, note, loss="mae")
    assert len(steps) == 2


def test_a_loop_of_calls_keeps_only_so_many_backups(tmp_path, monkeypatch):
    def script():
        kerasish.utils.set_random_seed(0)
        model, trained = kerasish.Sequential([layers.Dense(3)]), []
        model.compile("adam", "mse")
        note = callbacks.LambdaCallback(on_epoch_end=lambda *_: trained.append(turn))
        for turn in range(4):  # noqa: B007
            model.fit(X, Y, verbose=0, callbacks=[BackupAndRestore(tmp_path), note])
        restart()
        return model, trained

    monkeypatch.setattr(backup_files, "KEPT_CALLS", 2)
    monkeypatch.setattr(backup_files, "KEPT_BYTES", 1)
    expected, _ = script()
    assert len(list(tmp_path.rglob("backup.h5"))) == 2
    model, trained = script()
    assert trained == [0, 1]
    assert_same(model, expected)


def test_a_second_call_in_a_folder_that_is_in_use_is_refused(tmp_path):
    nested = callbacks.LambdaCallback(on_epoch_end=lambda *_: train(tmp_path))
    with pytest.raises(RuntimeError, match="in use by another call of fit"):
        train(tmp_path, nested)
    restart()
    (rival := leases.Lease(str(tmp_path))).hold()
    with pytest.raises(RuntimeError, match="in use by process"):
        train(tmp_path)
    rival.release()


class Configured(Rows):
    def __init__(self, settings, trace):
        self.settings, self.trace, self.made = settings, trace, time.time()
        self.order = np.random.default_rng().permutation(44)

    def __getitem__(self, index):
        Path(self.trace).write_text(str(index))
        rows, settings = self.order[index::4], self.settings
        shift = settings["shift"] if isinstance(settings, dict) else settings.shift
        return X[rows] + shift, Y[rows]


@pytest.mark.parametrize("kind", [dict, argparse.Namespace])
def test_run_names_clocks_and_made_files_do_not_tell_runs_apart(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut("backup", data=[first := Configured(kind(shift=1, run="monday"), "trace.txt")])
    with pytest.raises(ValueError, match=r"training data, Configured\.settings"):
        train("backup", data=[Configured(kind(shift=2, run="monday"), "trace.txt")])
    train("backup", data=[again := Configured(kind(shift=1, run="tuesday"), "trace.txt")])
    np.testing.assert_array_equal(again.order, first.order)


def test_a_restart_that_names_its_best_file_otherwise_gets_the_best_so_far(tmp_path):
    def best(run):
        path = tmp_path / run / "{epoch}.weights.h5"
        return callbacks.ModelCheckpoint(path, "loss", 0, True, True, mode="max")

    cut(tmp_path / "backup", best("monday"), rate=0.0)
    train(tmp_path / "backup", best("tuesday"), rate=0.0)
    (old,), (new,) = ((tmp_path / run).iterdir() for run in ("monday", "tuesday"))
    assert (new.name, new.read_bytes()) == (old.name, old.read_bytes())
