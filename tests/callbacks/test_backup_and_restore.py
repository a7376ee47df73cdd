import collections
import errno
import functools
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, layers, optimizers
from kerasish.base import exits
from kerasish.callbacks import BackupAndRestore, LambdaCallback
from kerasish.training import backup_files
from kerasish.training.runner import Runner
from tests.callbacks import runs
from tests.callbacks.runs import X, Y
from tests.training.test_jit import compilations  # noqa: F401
from tests.training.test_late_checks import pretend_queued

ROOT = Path(__file__).parents[2]


class PowerCutError(Exception):
    pass


def cut_at(hook, count, error=PowerCutError):
    """Raises at that call of `hook`, counted from 1."""
    calls = []

    def cut(*args):
        calls.append(args)
        if len(calls) == count:
            raise error

    return LambdaCallback(**{hook: cut})


def small(units=3, activation="relu", optimizer=None, loss="mse"):
    stack = [layers.Dense(units, activation), layers.Dropout(0.2), layers.Dense(3)]
    model = kerasish.Sequential([kerasish.Input((4,)), *stack])
    model.compile(optimizer or optimizers.Adam(0.01), loss, metrics=["mae"])
    return model


def fit(model, *listed, data=(X, Y), **arguments):
    arguments = {"batch_size": 11, "epochs": 4, "verbose": 0} | arguments
    return model.fit(*data, callbacks=list(listed), **arguments)


def interrupted(folder, *listed, steps=10, save_freq=3, **options):
    with pytest.raises(PowerCutError):
        backup = BackupAndRestore(folder, save_freq, **options)
        fit(small(), backup, *listed, cut_at("on_train_batch_end", steps))
    return folder / "backup.h5"


def uninterrupted():
    kerasish.utils.set_random_seed(0)
    model = small()
    fit(model)
    return model


@functools.cache
def without_backups(script):
    with tempfile.TemporaryDirectory() as folder:
        return script(folder, None)


def assert_same(model, expected):
    assert model.history.history == expected.history.history
    for ours, theirs in zip(model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_processes_end_with_the_same_bits(tmp_path):
    command = [sys.executable, "-m", "tests.callbacks.killer", tmp_path, "0"]
    environment = os.environ | {"KERASISH_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    for name, _, whole, resumed in report:
        assert resumed == whole, name
    assert sum(resumes for _, resumes, *_ in report) >= 5


@pytest.mark.parametrize("script", runs.SCRIPTS)
@pytest.mark.parametrize("save_freq", [1, "epoch"])
def test_a_run_that_is_cut_again_and_again_equals_one_without_backups(script, save_freq, tmp_path):
    whole = without_backups(script)
    kerasish.utils.set_random_seed(0)
    cut = ("on_train_batch_begin", 5) if save_freq == 1 else ("on_epoch_begin", 2)
    for attempt in range(1, 20):
        try:
            resumed = script(tmp_path, save_freq, watchers=[cut_at(*cut)])
            break
        except PowerCutError:
            kerasish.utils.set_random_seed(attempt)
    assert attempt >= 3 and resumed == whole


@pytest.mark.parametrize(
    ("script", "cut"),
    [
        (runs.classifier, ("on_epoch_end", 1)),
        (runs.stateful, ("on_epoch_end", 2)),
        (runs.classifier, ("on_train_end", 1)),
        (runs.adversaries, ("on_train_end", 1)),
    ],
)
def test_a_cut_after_the_last_step_repeats_no_row_and_loses_no_figure(script, cut, tmp_path):
    whole = without_backups(script)
    kerasish.utils.set_random_seed(0)
    with pytest.raises(PowerCutError):
        script(tmp_path, 1000 if cut == ("on_epoch_end", 1) else 1, watchers=[cut_at(*cut)])
    kerasish.utils.set_random_seed(1)
    assert script(tmp_path, "epoch") == whole


class Mixed(kerasish.Model):
    """Two outputs, a torch module, a Lambda, a metric that `call` adds, and Python counters."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.body.append(torch.nn.Dropout(0.3))
        self.double, self.scaled = layers.Lambda(lambda x: 2 * x), False
        self.heads = [layers.Dense(3), layers.Dense(3)]

    def call(self, x):
        x = self.double(self.body(x)) * (self.calls if self.scaled else 1)
        self.add_metric(kerasish.ops.mean(x), "level")
        return [head(x) for head in self.heads]


class Meddle(callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.calls, self.model.scaled = np.float32(self.model.calls + 1), True
        logs["names"] = np.array(["a", "b"])


def pipeline():
    rows = kerasish.data.Dataset.from_tensor_slices((X, (Y, Y))).shuffle(20)
    return rows.map(lambda x, y: (x + kerasish.random.normal((4,)), y)).batch(11)


def loader():
    rows = [(x, [y, y]) for x, y in zip(X, Y, strict=True)]
    return torch.utils.data.DataLoader(rows, 11, shuffle=True)


@pytest.mark.parametrize(("source", "save_freq"), [(pipeline, 5), (loader, 6), (loader, "epoch")])
def test_other_sources_parts_and_callbacks(source, save_freq, tmp_path):
    def train(seed, *listed):
        kerasish.utils.set_random_seed(seed)
        model = Mixed()
        model.compile(optimizers.SGD(0.01, use_ema=True), "mse", metrics=[["mae"], ["accuracy"]])
        listed = callbacks.CallbackList([Meddle(), callbacks.SwapEMAWeights(True), *listed])
        fit(model, listed, data=[source()], batch_size=None, epochs=3, validation_data=source())
        model.history.history["names"] = np.array(model.history.history["names"]).tolist()
        return model

    with pytest.raises(PowerCutError):
        train(0, BackupAndRestore(tmp_path, save_freq), cut_at("on_train_batch_end", 8))
    assert_same(train(1, BackupAndRestore(tmp_path, save_freq)), train(0))


@pytest.mark.parametrize("step", ["compiled", "queued"])
def test_other_kinds_of_step(step, tmp_path, monkeypatch, request):
    def train(seed, *listed):
        kerasish.utils.set_random_seed(seed)
        model = small()
        model.compile("adam", "mse", metrics=["accuracy"], jit_compile=step == "compiled")
        fit(model, *listed, epochs=2)
        return model

    if step == "compiled":
        request.getfixturevalue("compilations")
    else:
        pretend_queued(monkeypatch)
    with pytest.raises(PowerCutError):
        train(0, BackupAndRestore(tmp_path, 3), cut_at("on_epoch_end", 2))
    assert_same(train(1, BackupAndRestore(tmp_path, 3)), train(0))


def test_a_nan_that_is_reported_late_is_not_backed_up(tmp_path, monkeypatch):
    pretend_queued(monkeypatch)
    x, model = X.copy(), small()
    x[13] = np.nan
    with pytest.raises(kerasish.NonFiniteError, match="step 4 of epoch 1"):
        fit(small(), BackupAndRestore(tmp_path, 3), data=(x, Y), batch_size=4, shuffle=False)
    kerasish.Checkpoint(model=model).restore(tmp_path / "backup.h5").expect_partial()
    assert int(model.optimizer.iterations) == 3


def test_it_goes_on_at_the_next_step_says_so_and_cleans_up(tmp_path, capsys):
    folder, seen = tmp_path / "a" / "b", []
    interrupted(folder)
    spy = LambdaCallback(
        on_epoch_begin=lambda epoch, logs: seen.append(f"epoch {epoch}"),
        on_train_batch_begin=lambda batch, logs: seen.append(batch),
    )
    model = small()
    assert fit(model, spy, BackupAndRestore(folder, 3), verbose=2).epoch == [0, 1, 2, 3]
    assert seen == ["epoch 2", 1, 2, 3, "epoch 3", 0, 1, 2, 3]
    first, second, _ = capsys.readouterr().out.splitlines()
    assert first.endswith("backup.h5 at epoch 3, after step 1.") and "Epoch 3/4 - 4/4" in second
    exit_cleanly()
    assert not folder.exists()
    assert_same(model, uninterrupted())


def test_other_files_in_the_folder_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    fit(small(), BackupAndRestore(tmp_path, double_checkpoint=True))
    exit_cleanly()
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_kept_backup_lets_a_finished_run_go_on(tmp_path):
    def train(epochs):
        model = small()
        fit(model, BackupAndRestore(tmp_path, 3, delete_checkpoint=False), epochs=epochs)
        return model

    train(2)
    with pytest.warns(UserWarning, match="trains nothing"):
        assert int(train(2).optimizer.iterations) == 8
    restart()
    assert int(train(2).optimizer.iterations) == 8
    assert_same(train(4), uninterrupted())
    with pytest.warns(UserWarning, match="trained beyond epochs=3"):
        train(3)


def restart():
    """Forgets what a new process would not know."""
    backup_files._release_all()
    backup_files._folders.clear()


def exit_cleanly():
    exits.remove(backup_files._doomed())
    restart()


@pytest.fixture(autouse=True)
def _new_process():
    restart()


def stages(*listed):
    model = frozen()
    fit(model, *listed, epochs=2)
    model.layers[0].trainable = True
    model.compile(optimizers.SGD(0.01), "mse")
    fit(model, *listed, initial_epoch=2)
    return [model]


def folds(*listed):
    models = small(), small(), small()
    for i, model in enumerate(models):
        fit(model, *listed, data=(np.roll(X, i, 0), np.roll(Y, i, 0)), epochs=2)
    return models


def ensemble(*listed):
    """Nothing but their order tells these calls apart."""
    models = small(), small(), small()
    for model in models:
        fit(model, *listed, epochs=2)
    return models


@pytest.mark.parametrize(
    ("script", "cuts", "left"), [(stages, [14], 5), (folds, [6, 12, 9], 2), (ensemble, [14, 9], 5)]
)
def test_calls_of_fit_that_share_a_folder_each_get_their_own_backup(script, cuts, left, tmp_path):
    def run(*listed):
        restart()
        kerasish.utils.set_random_seed(0)
        return script(*listed)

    backup, steps = BackupAndRestore(tmp_path / "backup", 3), []
    for count in cuts:
        with pytest.raises(PowerCutError):
            run(backup, cut_at("on_train_batch_end", count))
    resumed = run(backup, LambdaCallback(on_train_batch_end=lambda *_: steps.append(1)))
    exit_cleanly()
    for model, expected in zip(resumed, run(), strict=True):
        assert_same(model, expected)
    assert len(steps) == left
    assert not os.listdir(tmp_path)


def test_a_script_that_skips_its_finished_calls_resumes_at_once(tmp_path):
    fit(small(units=2), BackupAndRestore(tmp_path))
    kerasish.utils.set_random_seed(0)
    interrupted(tmp_path)
    restart()
    fit(model := small(), BackupAndRestore(tmp_path))
    assert_same(model, uninterrupted())


@pytest.mark.parametrize("double_checkpoint", [False, True])
def test_a_full_disk_is_an_error_that_leaves_the_backup_before(double_checkpoint, tmp_path):
    def fill(epoch, logs):
        if epoch == 2:
            full.enter_context(mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "Full")))

    backup = BackupAndRestore(tmp_path, double_checkpoint=double_checkpoint)
    with ExitStack() as full, pytest.raises(OSError, match=r"Could not write .*backup\.h5.*Full"):
        fit(small(), backup, LambdaCallback(on_epoch_begin=fill))
    assert len(list(tmp_path.glob("*.h5*"))) == 1
    fit(model := small(), backup)
    assert_same(model, uninterrupted())


def test_logs_are_worked_out_only_for_a_backup(tmp_path, monkeypatch):
    calls, logs = [], Runner.logs
    monkeypatch.setattr(Runner, "logs", lambda runner: calls.append(1) or logs(runner))
    fit(small(), BackupAndRestore(tmp_path, 20), batch_size=1, epochs=1)
    assert len(calls) == 3


def frozen():
    model = small()
    model.layers[0].trainable = False
    return model


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: small(units=5), "units=3.*units=5"),
        (lambda: small(activation="tanh"), "activation=relu, this run activation=tanh"),
        (lambda: small(optimizer="sgd"), "optimizer: the backup has Adam, this run SGD"),
        (lambda: small(loss="mae"), "the loss: .*Squared.*Absolute"),
        (frozen, "layers.0: the backup has frozen=False, this run frozen=True"),
    ],
)
def test_another_models_backup_is_refused_and_nothing_changes(other, words, tmp_path):
    log = tmp_path / "log.csv"
    path = interrupted(tmp_path, callbacks.CSVLogger(log))
    model, files = other(), [path.read_bytes(), log.read_bytes()]
    before = model.get_weights()
    with pytest.raises(ValueError, match=f"(?s)another model.*{words}"):
        fit(model, callbacks.CSVLogger(log), BackupAndRestore(tmp_path))
    assert files == [path.read_bytes(), log.read_bytes()]
    assert all(map(np.array_equal, before, model.get_weights()))


def test_weights_that_only_a_build_shows_are_compared_too(tmp_path):
    class Scales(layers.Layer):
        count = 2

        def build(self, shape):
            self.scales = [self.add_weight() for _ in range(self.count)]

        def call(self, x):
            return x * self.scales[0]

    class Stepper(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.inner = Scales()
            self.compile()

        def call(self, x):
            return self.inner(x)

        def train_step(self, data):
            return {"mean": kerasish.ops.mean(self(data[0]))}

    backup = BackupAndRestore(tmp_path, delete_checkpoint=False)
    fit(Stepper(), backup)
    restart()
    Scales.count = 3
    with pytest.raises(ValueError, match=r"inner\.scales\.2: the backup has nothing"):
        fit(Stepper(), backup)
    Scales.count = 1
    with pytest.warns(UserWarning, match=r"(?s)weights that the model lacks.*inner\.scales\.1"):
        fit(Stepper(), backup)


def test_a_backup_of_version_1_resumes(tmp_path):
    shutil.copy(ROOT / "tests/formats/version_1/backup.h5", tmp_path)
    expected, model = uninterrupted(), small()  # Alone, the second would go another way.
    assert fit(model, BackupAndRestore(tmp_path)).epoch == [0, 1, 2, 3]
    for name, values in expected.history.history.items():
        np.testing.assert_allclose(model.history.history[name], values, rtol=1e-4)
    assert int(model.optimizer.iterations) == 16


def test_a_backup_of_version_1_waits_for_the_calls_that_came_before_it(tmp_path):
    shutil.copy(ROOT / "tests/formats/version_1/backup.h5", tmp_path)
    (tmp_path / "earlier_calls.txt").write_text("0123456789abcdef")
    epochs = []
    note = LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    fit(small(units=2), BackupAndRestore(tmp_path), note, epochs=1)
    fit(small(), BackupAndRestore(tmp_path), note)
    exit_cleanly()
    assert epochs == [0, 2, 3] and not tmp_path.exists()


def test_a_damaged_backup_is_an_error_unless_there_is_one_before_it(tmp_path):
    path = interrupted(tmp_path, double_checkpoint=True)
    path.write_bytes(path.read_bytes()[:3000])
    (tmp_path / "single").mkdir()
    shutil.copy(path, tmp_path / "single")
    with pytest.raises(OSError, match=r"damaged.*To start afresh, delete"):
        fit(small(), BackupAndRestore(tmp_path / "single"))
    model = small()
    with pytest.warns(UserWarning, match="the backup before the latest"):
        fit(model, BackupAndRestore(tmp_path, double_checkpoint=True))
    assert_same(model, uninterrupted())


def test_a_compile_from_a_callback_is_resumed_or_refused(tmp_path):
    def train(optimizer, *listed):
        def again(epoch, logs):
            if epoch == 1:
                model.layers[0].trainable = True
                model.compile(optimizer(0.001), "mse", metrics=["mae"])

        kerasish.utils.set_random_seed(0)
        fit(model := frozen(), LambdaCallback(on_epoch_begin=again), *listed)
        return model

    with pytest.raises(PowerCutError):
        train(optimizers.Adam, BackupAndRestore(tmp_path), cut_at("on_epoch_end", 3))
    assert_same(train(optimizers.Adam, BackupAndRestore(tmp_path)), train(optimizers.Adam))
    with pytest.raises(RuntimeError, match="(?s)compiled the model again.*Adam, this run SGD"):
        train(optimizers.SGD, BackupAndRestore(tmp_path))


def test_a_callbacks_variables_and_state_dict_are_kept(tmp_path):
    class Own(callbacks.Callback):
        def __init__(self):
            self.weight, self.notes, self.private = kerasish.Variable(0.0), {}, 0

        def on_epoch_end(self, epoch, logs=None):
            self.weight.assign_add(1.0)
            self.notes[epoch, "at"] = np.float32(epoch), np.arange(epoch), float("inf")
            self.private += 1

        def state_dict(self):
            return {"notes": self.notes}

    interrupted(tmp_path, whole := Own())
    fit(small(), BackupAndRestore(tmp_path), own := Own())
    assert (float(own.weight), own.private, len(own.notes)) == (4, 2, 4)
    assert repr(own.notes[1, "at"]) == repr(whole.notes[1, "at"])
    own.notes["file"] = sys.stdout
    with pytest.raises(TypeError, match="cannot save the .* in the state_dict of Own"):
        fit(small(), BackupAndRestore(tmp_path), own)


def test_a_callback_that_names_no_state_keeps_what_training_changes(tmp_path):
    class Cycle(callbacks.EarlyStopping):
        def __init__(self, rates, note):
            super().__init__("loss", patience=9)
            self.rates, self.note, self.steps, self.counts = rates, note, 0, np.zeros(4)
            self.lists, self.file = collections.defaultdict(list), sys.stdout

        def on_train_batch_end(self, batch, logs=None):
            self.steps, self.file = self.steps + 1, io.StringIO()
            self.model.optimizer.learning_rate = 0.1 / self.steps
            self.rates.append(float(self.model.optimizer.learning_rate))
            self.lists[self.steps // 9].append(logs["loss"])
            self.counts[batch] += 1

    fit(expected := small(), whole := Cycle([], "first"))
    kerasish.utils.set_random_seed(0)
    for steps in 7, 5:
        interrupted(tmp_path, Cycle([], "first"), steps=steps)
    fit(model := small(), BackupAndRestore(tmp_path), cycle := Cycle(rates := [], "second"))
    assert_same(model, expected)
    assert (rates, cycle.lists, cycle.note) == (whole.rates, whole.lists, "second")
    assert cycle.counts.tolist() == [4] * 4


def test_ordinary_mistakes(tmp_path):
    for arguments in (None,), ("",), (tmp_path, 0), (tmp_path, "batch"), (tmp_path, 1.5):
        with pytest.raises(ValueError, match="BackupAndRestore: got"):
            BackupAndRestore(*arguments)
    (tmp_path / "file").touch()
    model = small()
    with pytest.raises(OSError, match="BackupAndRestore cannot write to"):
        fit(model, BackupAndRestore(tmp_path / "file"))
    with pytest.raises(ValueError, match="2 BackupAndRestore callbacks"):
        fit(model, BackupAndRestore(tmp_path), BackupAndRestore(tmp_path))
    kerasish.Checkpoint(model=model).save(tmp_path / "backup.h5")
    with pytest.raises(ValueError, match="is no backup"):
        fit(model, BackupAndRestore(tmp_path))
    assert int(model.optimizer.iterations) == 0
    (tmp_path / "backup.h5").rename(tmp_path / "latest.weights.h5")
    with pytest.raises(ValueError, match="a backup that Keras made"):
        fit(model, BackupAndRestore(tmp_path))


# --- Ctrl-C.


class Pressing:
    """A constraint, which runs between an update and the count of it, that presses Ctrl-C."""

    def __init__(self, step, presses=1):
        self.left, self._presses = step, presses

    def __call__(self, weight):
        self.left -= 1
        for _ in range(0 if self.left else self._presses):
            signal.raise_signal(signal.SIGINT)
        return weight


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_ctrl_c_waits_for_the_step_and_the_same_objects_resume(tmp_path, ctrl_c):
    model, backup = small(), BackupAndRestore(tmp_path, 3)
    model.layers[0].kernel.constraint = pressing = Pressing(11)
    with pytest.raises(KeyboardInterrupt):
        fit(model, backup)
    assert int(model.optimizer.iterations) == 11 and model.history.epoch == [0, 1]
    assert np.isfinite(model.predict(X, verbose=0)).all() and (tmp_path / "backup.h5").exists()
    pressing._presses = 0
    fit(model, backup)
    assert_same(model, uninterrupted())


def test_a_second_ctrl_c_does_not_wait(ctrl_c):
    model = small()
    model.layers[0].kernel.constraint = Pressing(3, presses=2)
    with pytest.raises(KeyboardInterrupt):
        fit(model)
    assert int(model.optimizer.iterations) == 2


def test_fit_runs_on_a_thread_which_gets_no_signals(tmp_path):
    model = small()
    thread = threading.Thread(target=fit, args=(model, BackupAndRestore(tmp_path)))
    thread.start()
    thread.join()
    assert model.history.epoch == [0, 1, 2, 3]
