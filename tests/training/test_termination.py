import os
import signal
import sys
import threading

import pytest

import kerasish
from kerasish import callbacks, optimizers
from kerasish.callbacks import BackupAndRestore, LambdaCallback
from kerasish.training import termination
from tests.callbacks.runs import X, Y
from tests.callbacks.test_backup_and_restore import assert_same, exit_cleanly, fit, restart, small

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def _own_handlers():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    restart()
    yield
    termination._leave_them_to_the_parent()
    for number, handler in before.items():
        signal.signal(number, handler)


def signal_at(hook, count, number=signal.SIGTERM):
    calls = []

    def send(*_):
        calls.append(1)
        for _ in range(2 if number == signal.SIGTERM else 1):  # A launcher may pass it on too.
            if len(calls) == count:
                signal.raise_signal(number)

    return LambdaCallback(**{hook: send})


def train(*listed, seed=0):
    """Gives the model, and how many steps of training and validation this call ran."""
    kerasish.utils.set_random_seed(seed)
    model, steps = small(optimizer=optimizers.Adam(0.01, use_ema=True)), []
    note = LambdaCallback(
        on_train_batch_end=lambda *_: steps.append(1), on_test_batch_end=lambda *_: steps.append(1)
    )
    stopping = callbacks.EarlyStopping(mode="max", patience=9, restore_best_weights=True)
    listed = note, callbacks.SwapEMAWeights(), stopping, *listed
    fit(model, *listed, epochs=2, validation_data=(X[:33], Y[:33]))
    return model, len(steps)


@pytest.mark.parametrize(
    ("hook", "count", "left"),
    [
        ("on_train_begin", 1, 13),
        ("on_train_batch_begin", 2, 12),
        ("on_test_batch_end", 2, 8),
        ("on_test_batch_end", 3, 7),
        ("on_epoch_end", 1, 7),
        ("on_train_batch_end", 8, 3),
        ("on_test_begin", 2, 2),
        ("on_train_end", 1, 0),
    ],
)
def test_sigterm_loses_no_step(hook, count, left, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        train(BackupAndRestore(tmp_path, 100), signal_at(hook, count))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    exit_cleanly()
    model, steps = train(BackupAndRestore(tmp_path, 100), seed=1)
    assert steps == left
    assert_same(model, train()[0])


class Handling(callbacks.Callback):
    def __init__(self, number, action):
        self.number, self.action, self.is_asked = number, action, False

    def on_train_begin(self, logs=None):
        signal.signal(self.number, self.handle)

    def handle(self, *_):
        self.is_asked = self.action == "flag"
        self.model.stop_training = self.action == "stop"
        if self.action == "exit":
            sys.exit(0)

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training |= self.is_asked


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize(("action", "status"), [("stop", 143), ("flag", 143), ("exit", 0)])
def test_a_run_that_a_handler_ends_is_not_finished(number, action, status, tmp_path):
    backup, handling = BackupAndRestore(tmp_path, 1), Handling(number, action)
    try:
        train(backup, handling, signal_at("on_train_batch_end", 2, number))
        assert number == signal.SIGUSR1 and action != "exit"
    except SystemExit as exit:
        assert exit.code == status
    assert signal.getsignal(number) == handling.handle
    exit_cleanly()
    model, steps = train(backup, Handling(number, action), seed=1)
    assert steps == 12
    assert_same(model, train()[0])


def test_a_handler_that_only_takes_note_lets_the_run_finish(tmp_path):
    noted = []
    signal.signal(signal.SIGUSR1, lambda *_: noted.append(os.listdir(tmp_path)))
    model, _ = train(BackupAndRestore(tmp_path), signal_at("on_train_batch_end", 6, signal.SIGUSR1))
    assert_same(model, train()[0])
    exit_cleanly()
    assert "backup.h5" in noted[0] and not tmp_path.exists()


def test_sigterm_after_fit_keeps_the_backup_whatever_the_handler_does(tmp_path):
    signal.signal(signal.SIGTERM, handler := lambda *_: sys.exit(0))
    train(BackupAndRestore(tmp_path))
    assert signal.getsignal(signal.SIGTERM) is handler
    with pytest.raises(SystemExit):
        signal.raise_signal(signal.SIGTERM)
    exit_cleanly()
    assert train(BackupAndRestore(tmp_path))[1] == 0


def test_a_fit_on_another_thread_is_backed_up_before_the_signal_takes_effect(tmp_path):
    seen, codes = [], []
    signal.signal(signal.SIGTERM, lambda *_: seen.append((tmp_path / "backup.h5").exists()))

    def run():
        try:
            train(BackupAndRestore(tmp_path), signal_at("on_train_batch_end", 2))
        except SystemExit as exit:
            codes.append(exit.code)

    (thread := threading.Thread(target=run)).start()
    thread.join()
    assert train(BackupAndRestore(tmp_path))[1] == 12
    assert (seen, codes) == ([True], [143])


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_during_fit_can_be_terminated(tmp_path):
    statuses = []

    def fork(logs):
        if not (child := os.fork()):
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    assert train(BackupAndRestore(tmp_path), LambdaCallback(on_train_end=fork))[1] == 14
    assert statuses == [-signal.SIGTERM]
