"""The loop: epochs, callbacks and progress. It does no tensor arithmetic."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Logs, Nest
from kerasish.callbacks import History, TerminateOnNaN
from kerasish.callbacks.dispatch import Dispatcher
from kerasish.callbacks.progress import Progress
from kerasish.data.feeds import Feed
from kerasish.training.compiled import Compiled
from kerasish.training.runners import (
    Evaluator,
    Predictor,
    Runner,
    Trainer,
    apart_from_caller,
    explain_non_finite,
)

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


def _run_pass(
    mode: str,
    model: Any,
    runner: Runner,
    feed: Feed,
    progress: Progress,
    callbacks: Dispatcher,
) -> None:
    before = callbacks.listeners(f"on_{mode}_batch_begin")
    after = callbacks.listeners(f"on_{mode}_batch_end")
    stop_flag = _STOP_FLAGS[mode]
    shown_logs: Callable[[], Logs] = dict if mode == "predict" else runner.logs
    with closing(feed.epoch()) as batches:
        for index, (batch, rows) in enumerate(batches):
            for hook in before:
                hook(index, {})
            try:
                runner(batch, rows)
            except NonFiniteError as error:
                where = f"step {index + 1} of {progress.title.lower()}"
                raise explain_non_finite(error, where, batch) from None
            if after or before:  # A hook may also read the metrics themselves.
                logs = runner.logs()
                for hook in after:
                    hook(index, logs)
            progress.advance(shown_logs)
            if getattr(model, stop_flag):
                break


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


def evaluate(
    model: Any, compiled: Compiled, feed: Feed, callbacks: Dispatcher, verbose: int
) -> Logs:
    model.stop_evaluating = False
    with apart_from_caller(recording=False), keeping_metrics(model, compiled):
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
    with apart_from_caller(recording=False):
        callbacks.send("on_predict_begin", {})
        with closing(Progress(verbose, "Predict", feed.steps)) as progress:
            _run_pass("predict", model, runner, feed, progress, callbacks)
            progress.finish({})
        callbacks.send("on_predict_end", {})
    return runner.joined()


@contextmanager
def _announcing_failure(events: Dispatcher) -> Iterator[None]:
    try:
        yield
    except BaseException:
        events.send("_kerasish_on_train_abort")
        raise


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
    events.announce_validation(validation is not None)
    quiet_stop = any(isinstance(c, TerminateOnNaN) and not c.raise_error for c in events.callbacks)
    runner, logs = Trainer(model, compiled), {}
    with _announcing_failure(events), ExitStack() as running:
        running.enter_context(runner.running())
        events.send("on_train_begin", {})
        for epoch in epochs:
            if model.stop_training:
                break
            events.send("on_epoch_begin", epoch, {})
            if model._kerasish_compiled is not compiled:  # A callback has compiled it again.
                running.close()
                compiled = model._kerasish_compiled
                runner = Trainer(model, compiled)
                running.enter_context(runner.running())
            runner.start()
            title = f"Epoch {epoch + 1}/{epochs.stop}"
            with closing(Progress(verbose, title, feed.steps)) as progress:
                compiled.in_epoch = True
                try:
                    _run_pass("train", model, runner, feed, progress, events)
                except NonFiniteError as error:
                    if not quiet_stop:
                        raise
                    progress.close()
                    print(f"Training stopped. {error}", flush=True)
                    model.stop_training = True
                    break
                finally:
                    compiled.in_epoch = False
                if model._kerasish_compiled is not compiled:
                    raise RuntimeError(
                        f"{describe(model)} was compiled again in the middle of an epoch. "
                        "Compile it in on_epoch_begin or on_epoch_end."
                    )
                logs = runner.logs()
                if validation is not None and epoch + 1 in validated_epochs:
                    results = evaluate(model, compiled, validation, events, verbose=0)
                    logs |= {f"val_{name}": value for name, value in results.items()}
                progress.finish(logs)
            events.send("on_epoch_end", epoch, logs)
        if getattr(model.optimizer, "use_ema", False):
            model.optimizer.finalize_variable_values(model.trainable_weights)
    events.send("on_train_end", logs)
    return history
