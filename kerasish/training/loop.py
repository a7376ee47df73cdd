"""The loop: epochs, callbacks and progress. It does no tensor arithmetic."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from kerasish.base import ranks
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Logs, Nest
from kerasish.callbacks import BackupAndRestore, History, TerminateOnNaN
from kerasish.callbacks.dispatch import Dispatcher
from kerasish.callbacks.progress import Progress
from kerasish.data.feeds import Feed
from kerasish.training import interrupts, parallel
from kerasish.training.compiled import Compiled
from kerasish.training.place import Place
from kerasish.training.prediction import Predictor
from kerasish.training.runners import (
    Evaluator,
    Runner,
    Trainer,
    apart_from_caller,
    explain_non_finite,
)

if TYPE_CHECKING:
    from kerasish.training.backups import Backups

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


def _run_pass(
    mode: str,
    model: Any,
    runner: Runner,
    feed: Feed,
    progress: Progress,
    callbacks: Dispatcher,
    backups: "Backups | None" = None,
) -> None:
    before = callbacks.listeners(f"on_{mode}_batch_begin")
    after = callbacks.listeners(f"on_{mode}_batch_end")
    stop_flag, hold = _STOP_FLAGS[mode], interrupts.hold if mode == "train" else nullcontext()
    shown_logs: Callable[[], Logs] = dict if mode == "predict" else runner.logs
    index, batch, run = 0, None, runner.__call__

    def explained(action: Callable[..., Any], *args: Any) -> Any:
        """On a GPU, whatever waits for the steps may be the one to learn of a NaN."""
        try:
            with hold:
                return action(*args)
        except NonFiniteError as error:
            where = f"step {index + 1 - error.steps_ago} of {progress.title.lower()}"
            raise explain_non_finite(error, where, batch) from None

    with closing(feed.epoch()) as batches:
        for index, (batch, rows) in enumerate(batches, progress.done):
            for hook in before:
                hook(index, {})
            explained(run, batch, rows)
            if after or before:  # A hook may also read the metrics themselves.
                logs = explained(runner.logs)
                for hook in after:
                    hook(index, logs)
            progress.advance(lambda: explained(shown_logs))
            if parallel.stops(model, stop_flag, index):
                break
            if backups and backups.is_due_after_step():
                backups.save_in_epoch(index + 1, explained(runner.logs))
    explained(runner.flush)


@contextmanager
def keeping_metrics(model: Any, compiled: Compiled) -> Iterator[None]:
    """An `evaluate` from a batch callback must not spoil the epoch's running means."""
    metrics = [*model.metrics, compiled.loss_mean, compiled.objective] if compiled.in_epoch else []
    kept = {variable: variable.numpy() for metric in metrics for variable in metric.variables}
    try:
        yield
    finally:
        for variable, value in kept.items():
            variable.assign(value)


@contextmanager
def _announcing_failure(
    events: Dispatcher, hook: str = "_kerasish_on_pass_abort"
) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with interrupts.hold:
            events.send(hook)
        raise


def evaluate(
    model: Any, compiled: Compiled, feed: Feed, callbacks: Dispatcher, verbose: int
) -> Logs:
    model.stop_evaluating = False
    with (
        apart_from_caller(recording=False),
        keeping_metrics(model, compiled),
        _announcing_failure(callbacks),
    ):
        callbacks.send("on_test_begin", {})
        runner = Evaluator(model, compiled)
        with closing(Progress(verbose, "Evaluate", feed.steps)) as progress:
            _run_pass("test", model, runner, feed, progress, callbacks)
            logs = runner.logs()
            progress.finish(logs)
        callbacks.send("on_test_end", logs)
    return logs


def predict(model: Any, feed: Feed, callbacks: Dispatcher, verbose: int) -> Nest:
    vars(model)["stop_predicting"] = False
    runner = Predictor(model)
    with apart_from_caller(recording=False), _announcing_failure(callbacks):
        callbacks.send("on_predict_begin", {})
        verbose = verbose if ranks.is_first() else 0
        with closing(Progress(verbose, "Predict", feed.steps)) as progress:
            _run_pass("predict", model, runner, feed, progress, callbacks)
            progress.finish({})
        callbacks.send("on_predict_end", {})
    return runner.joined()


def _backups(
    events: Dispatcher, model: Any, epochs: range, *feeds: Feed | None
) -> "Backups | None":
    found = [c for c in events.callbacks if isinstance(c, BackupAndRestore)]
    if not found:
        return None
    if len(found) > 1:
        raise ValueError(f"fit: got {len(found)} BackupAndRestore callbacks, expected one.")
    from kerasish.training.backups import Backups  # Late, since it loads h5py.

    return Backups(found[0], events.callbacks, model, epochs, *feeds)


def fit(
    model: Any,
    compiled: Compiled,
    feed: Feed,
    epochs: range,
    validation: Feed | None,
    validated_epochs: Collection[int],
    callbacks: Any,
    verbose: int,
) -> History:
    """`validated_epochs` counts from 1."""
    model.history, model.stop_training = History(), False
    history = model.history
    params = {"verbose": verbose, "epochs": epochs.stop, "steps": feed.steps}
    events = Dispatcher([callbacks or (), history], model, params)
    events.announce_validation(
        validation is not None and any(epoch <= epochs.stop for epoch in validated_epochs)
    )
    quiet_stop = any(isinstance(c, TerminateOnNaN) and not c.raise_error for c in events.callbacks)
    runner, place = Trainer(model, compiled), Place(epochs.start)
    with interrupts.watching(), closing(feed), closing(validation or feed), ExitStack() as running:
        running.enter_context(runner.running())
        # A backup that is refused is refused before any callback has touched a file.
        backups = _backups(events, model, epochs, feed, validation)
        with _announcing_failure(events, "_kerasish_on_train_abort"):
            events.send("on_train_begin", {})
            place = backups.resume(place, verbose) if backups else place
            logs = place.logs
            for epoch in range(place.epoch, epochs.stop):
                if parallel.stops(model, "stop_training", epoch):
                    break
                events.send("on_epoch_begin", epoch, {})
                if model._kerasish_compiled is not compiled:  # A callback has compiled it again.
                    running.close()
                    compiled = model._kerasish_compiled
                    runner = Trainer(model, compiled)
                    running.enter_context(runner.running())
                runner.start()
                place = backups.begin_epoch(epoch, runner) if backups else Place(epoch)
                title = f"Epoch {epoch + 1}/{epochs.stop}"
                with closing(Progress(verbose, title, feed.steps, place.step)) as progress:
                    if not place.is_trained:
                        try:
                            _train_pass(model, runner, feed, progress, events, backups)
                        except NonFiniteError as error:
                            if not quiet_stop:
                                raise
                            progress.close()
                            print(f"Training stopped. {error}", flush=True)
                            model.stop_training = True
                            break
                    logs = place.logs if 0 < place.step == progress.done else runner.logs()
                    if backups:
                        backups.after_training(progress.done, logs)
                    if validation is not None and epoch + 1 in validated_epochs:
                        results = evaluate(model, compiled, validation, events, verbose=0)
                        logs |= {f"val_{name}": value for name, value in results.items()}
                    progress.finish(logs)
                events.send("on_epoch_end", epoch, logs)
                if backups:
                    backups.after_epoch(logs, is_last=epoch + 1 == epochs.stop)
            if getattr(model.optimizer, "use_ema", False):
                with interrupts.hold:
                    model.optimizer.finalize_variable_values(model.trainable_weights)
            running.close()
            with interrupts.hold:  # One may be putting the best weights back.
                events.send("on_train_end", logs)
    if backups:
        backups.finish()
    return history


def _train_pass(
    model: Any,
    runner: Trainer,
    feed: Feed,
    progress: Progress,
    events: Dispatcher,
    backups: "Backups | None",
) -> None:
    compiled = runner.compiled
    compiled.in_epoch = True
    try:
        _run_pass("train", model, runner, feed, progress, events, backups)
    except KeyboardInterrupt:
        with suppress(NonFiniteError):  # So that the metrics and counters cover the steps done.
            runner.flush()
        raise
    finally:
        compiled.in_epoch = False
    if model._kerasish_compiled is not compiled:
        raise RuntimeError(
            f"{describe(model)} was compiled again in the middle of an epoch. "
            "Compile it in on_epoch_begin or on_epoch_end."
        )
