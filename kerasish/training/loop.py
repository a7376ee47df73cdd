"""The loop: epochs, callbacks and progress. It does no tensor arithmetic."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, cast

from kerasish.base import ranks
from kerasish.base.built_in import overrides
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Logs, Nest
from kerasish.callbacks import BackupAndRestore, History
from kerasish.callbacks.dispatch import Dispatcher, members
from kerasish.callbacks.progress import Progress, one_display
from kerasish.data.adapters import DataAdapter
from kerasish.data.unread import whole
from kerasish.optimizers import Optimizer
from kerasish.tensors import collective_checks
from kerasish.training import interrupts, termination
from kerasish.training.idle_optimizer import IdleOptimizer
from kerasish.training.non_finite import explain_non_finite
from kerasish.training.place import Place
from kerasish.training.prediction import PredictStep
from kerasish.training.protocol import Trainable
from kerasish.training.runner import Runner, apart_from_caller
from kerasish.training.strategy import Strategy

if TYPE_CHECKING:
    from kerasish.training.backups import Backups

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


def _run_pass(
    runner: Runner,
    adapter: DataAdapter,
    progress: Progress,
    callbacks: Dispatcher,
    backups: "Backups | None" = None,
) -> None:
    model, mode = runner.model, runner.step.method.removesuffix("_step")
    before = callbacks.listeners(f"on_{mode}_batch_begin")
    after = callbacks.listeners(f"on_{mode}_batch_end")
    hold = interrupts.hold if runner.trains else nullcontext()
    stop_flag, stops = _STOP_FLAGS[mode], runner.strategy.stops
    run: Callable[[Nest, int], None] = runner.__call__
    index, batch = 0, None

    def explained(error: NonFiniteError) -> NonFiniteError:
        where = f"step {index + 1 - error.steps_ago} of {progress.title.lower()}"
        return explain_non_finite(error, where, whole(batch), runner)

    def read_logs() -> Logs:
        """On a GPU, whatever waits for the steps may be the one to learn of a NaN."""
        try:
            with hold:
                return runner.logs()
        except NonFiniteError as error:
            raise explained(error) from None

    lost = backups.if_source_fails(adapter, read_logs) if backups else nullcontext()
    runner.strategy.begin_steps(runner.step, bool(before or after or backups))
    shown = dict if mode == "predict" else runner.strategy.glance(read_logs)
    with closing(adapter.epoch()) as epoch, lost:
        batches: Iterator[Any] = epoch
        for observer in context.observers if runner.trains else ():
            batches, run = observer.around_epoch(batches, run)
        for index, (batch, rows) in enumerate(batches, progress.done):
            for hook in before:
                hook(index, {})
            try:
                with hold:
                    run(batch, rows)
            except NonFiniteError as error:
                raise explained(error) from None
            if after or before:  # A hook may also read the metrics themselves.
                logs = read_logs()
                for hook in after:
                    hook(index, logs)
            progress.advance(shown)
            if stops(model, stop_flag, index):
                break
            if backups:
                if after or before:
                    termination.stay_in_front()
                if backups.after_step(index + 1, read_logs) and stops(model, stop_flag, index):
                    break
    try:
        with hold:
            runner.strategy.end_steps()
            runner.flush()
    except NonFiniteError as error:
        raise explained(error) from None


@contextmanager
def _announcing_failure(
    events: Dispatcher, hook: str = "_kerasish_on_pass_abort"
) -> Iterator[None]:
    try:
        # The others hear of it first, since a hook may need them to put sharded weights back.
        with collective_checks.failing_together() if events.turns else nullcontext():
            yield
    except BaseException:
        with interrupts.hold:
            events.send(hook)
        raise


def evaluate(
    model: Trainable,
    strategy: Strategy,
    adapter: DataAdapter,
    callbacks: Dispatcher,
    verbose: int,
    backups: "Backups | None" = None,
) -> Logs:
    model.stop_evaluating, verbose = False, callbacks.own_verbosity(verbose)
    with apart_from_caller(recording=False), _announcing_failure(callbacks):
        callbacks.send("on_test_begin", {})
        strategy.divide(adapter, "test_step")
        with Runner(model, "test_step", strategy) as runner, runner.one_pass():
            place = backups.begin_validation(runner) if backups else Place(0)
            with closing(Progress(verbose, "Evaluate", adapter.steps, place.validated)) as progress:
                _run_pass(runner, adapter, progress, callbacks, backups)
                logs = place.results if 0 < place.validated == progress.done else runner.logs()
                progress.finish(logs)
            callbacks.send("on_test_end", logs)
    return logs


def predict(model: Trainable, adapter: DataAdapter, callbacks: Dispatcher, verbose: int) -> Nest:
    """Each process does the whole work by itself."""
    vars(model)["stop_predicting"] = False
    with Runner(model, "predict_step", Strategy()) as runner, _announcing_failure(callbacks):
        callbacks.send("on_predict_begin", {})
        verbose = callbacks.own_verbosity(verbose) if ranks.is_first() else 0
        with closing(Progress(verbose, "Predict", adapter.steps)) as progress:
            _run_pass(runner, adapter, progress, callbacks)
            progress.finish({})
        callbacks.send("on_predict_end", {})
    return cast(PredictStep, runner.step).joined()


def train_on_batch(model: Trainable, strategy: Strategy, batch: Nest, rows: int) -> Logs:
    with Runner(model, "train_step", strategy) as runner, runner.one_pass():
        try:
            runner(batch, rows)
            strategy.end_steps()
            return runner.logs()
        except NonFiniteError as error:
            where = f"step {int(getattr(model.optimizer, 'iterations', 0)) + 1}"
            raise explain_non_finite(error, where, batch, runner) from None


def _backup_settings(callbacks: Any) -> BackupAndRestore | None:
    found = [c for c in members(callbacks) if isinstance(c, BackupAndRestore)]
    if len(found) > 1:
        raise ValueError(f"fit: got {len(found)} BackupAndRestore callbacks, expected one.")
    return found[0] if found else None


def fit(
    model: Trainable,
    strategy: Strategy,
    adapter: DataAdapter,
    epochs: range,
    validation: DataAdapter | None,
    validated_epochs: Collection[int],
    callbacks: Any,
    verbose: int,
) -> History:
    """`validated_epochs` counts from 1."""
    settings = _backup_settings(callbacks)
    backups = None
    if settings:  # Before the first batch is read, which may change its source.
        from kerasish.training.backups import Backups  # Late, since it loads h5py.

        backups = Backups(settings, model, strategy, epochs, adapter, validation)
    strategy.divide(adapter, "train_step")
    if validation is not None:
        strategy.divide(validation, "test_step")
    model._kerasish_try_data(adapter, validation)
    model.history, model.stop_training = History(), False
    history = model.history
    params = {"verbose": verbose, "epochs": epochs.stop, "steps": adapter.steps}
    events = Dispatcher([callbacks or (), history], model, params)
    events.announce_validation(
        validation is not None and any(epoch <= epochs.stop for epoch in validated_epochs)
    )
    verbose = events.own_verbosity(verbose)
    place = Place(epochs.start)
    with (
        closing(adapter),
        closing(validation or adapter),
        # A backup that is refused is refused before any callback has touched a file.
        backups.opened(events.callbacks) if backups else nullcontext(),
        interrupts.watching(),
        one_display(),
        ExitStack() as running,
    ):
        runner = running.enter_context(Runner(model, "train_step", strategy))
        with _announcing_failure(events, "_kerasish_on_train_abort"):
            events.send("on_train_begin", {})
            place = backups.resume(place, verbose) if backups else place
            logs, idle_optimizer = place.logs, IdleOptimizer(model, events.callbacks)
            for epoch in range(place.epoch, epochs.stop):
                if strategy.stops(model, "stop_training", epoch):
                    break
                events.send("on_epoch_begin", epoch, {})
                if events.turns and events.turns.has_users:  # They may have changed the data.
                    strategy.doubt_data()
                    strategy.divide(adapter, "train_step")
                if model._kerasish_compiled is not runner.compiled:  # By a callback.
                    running.close()
                    runner = running.enter_context(Runner(model, "train_step", strategy))
                title = f"Epoch {epoch + 1}/{epochs.stop}"
                with ExitStack() as showing:
                    with runner.one_pass():
                        place = backups.begin_epoch(epoch, runner) if backups else Place(epoch)
                        progress = Progress(verbose, title, adapter.steps, place.step, epoch)
                        showing.callback(progress.close)
                        try:
                            if not place.is_trained:
                                _train_pass(runner, adapter, progress, events, backups)
                        except NonFiniteError as error:
                            progress.close()
                            events.end_for(error, epoch, logs)
                            model.stop_training = True
                            break
                        logs = place.logs if 0 < place.step == progress.done else runner.logs()
                        if backups:
                            backups.after_training(progress.done, logs)
                    if validation is not None and epoch + 1 in validated_epochs:
                        results = evaluate(model, strategy, validation, events, 0, backups)
                        logs |= {f"val_{name}": value for name, value in results.items()}
                    progress.finish(logs)
                events.send("on_epoch_end", epoch, logs)
                if backups:
                    backups.after_epoch(logs)
                if progress.done > place.step:
                    idle_optimizer.check()
            optimizer = model.optimizer
            if isinstance(optimizer, Optimizer) and (
                optimizer.use_ema or overrides(optimizer, "finalize_variable_values")
            ):
                with interrupts.hold:
                    optimizer.finalize_variable_values(model.trainable_weights)
            running.close()
            with interrupts.hold:  # One may be putting the best weights back.
                events.send("on_train_end", logs)
    return history


def _train_pass(
    runner: Runner,
    adapter: DataAdapter,
    progress: Progress,
    events: Dispatcher,
    backups: "Backups | None",
) -> None:
    try:
        _run_pass(runner, adapter, progress, events, backups)
    except KeyboardInterrupt:
        with suppress(NonFiniteError):  # So that the metrics and counters cover the steps done.
            runner.flush()
        raise
    if (model := runner.model)._kerasish_compiled is not runner.compiled:
        raise RuntimeError(
            f"{describe(model)} was compiled again in the middle of an epoch. "
            "Compile it in on_epoch_begin or on_epoch_end."
        )
