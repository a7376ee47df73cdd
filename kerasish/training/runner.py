"""Puts a step, an executor and a strategy together. Every batch of every kind goes through here."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

from kerasish.backend.selection import kernels
from kerasish.base import fast_paths
from kerasish.base.built_in import overrides
from kerasish.base.context import context
from kerasish.base.types import Config, Logs, Nest
from kerasish.tracking.transaction import Transaction
from kerasish.training.built_in_steps import TestStep, TrainStep
from kerasish.training.compiled import Compiled
from kerasish.training.executors import Deferred, Executor, can_defer
from kerasish.training.metric_turns import Turn
from kerasish.training.prediction import PredictStep
from kerasish.training.protocol import Trainable
from kerasish.training.step import Method, Step
from kerasish.training.strategy import Strategy
from kerasish.training.users_step import UsersStep

if TYPE_CHECKING:
    from kerasish.training.capture import Jit


@contextmanager
def apart_from_caller(recording: bool) -> Iterator[None]:
    """A run is not part of the call or the tape that it may be started from."""
    with context.setting(call=None, tapes=()), kernels.recording(recording):
        yield


def _step_for(model: Trainable, method: Method) -> Step:
    if method == "predict_step":
        return PredictStep(model)
    if overrides(model, method):
        return UsersStep(model, model._kerasish_compiled, method)
    return (TrainStep if method == "train_step" else TestStep)(model, model._kerasish_compiled)


def _graphs_of(compiled: Compiled, method: Method) -> "Jit":
    from kerasish.training.capture import Jit  # Late, since most runs capture nothing.

    graphs = compiled.graphs = compiled.graphs or {}
    if method not in graphs:  # A model's steps take turns, so they can share their memory.
        graphs[method] = Jit(False, next((other.shared for other in graphs.values()), None))
    return graphs[method]


def _programs_for(step: Step) -> "Jit | None":
    if step.method == "predict_step" or not fast_paths.enabled:
        return None
    compiled: Compiled = step.model._kerasish_compiled
    if step.trains and compiled.jit:
        return compiled.jit
    is_asked_for = os.environ.get("KERASISH_CUDA_GRAPHS") == "1" and not compiled.run_eagerly
    return _graphs_of(compiled, step.method) if is_asked_for and kernels.can_replay() else None


def _executor_for(step: Step, strategy: Strategy) -> Executor:
    is_in_pieces = id(step.model) in context.micro_batch_sizes
    is_eager = strategy.needs_eager_steps or is_in_pieces
    defers = fast_paths.enabled and not is_eager and can_defer(step)
    executor = Deferred(step) if defers else Executor(step)
    if programs := _programs_for(step):
        if not is_eager:
            return programs.executor(executor)
        how = "micro-batches" if is_in_pieces else "several processes"
        programs.give_up(step.model, f"it runs in {how}.")
    return executor


class Runner:
    """Use it in a `with` block, and put each pass over some batches in `one_pass`."""

    def __init__(self, model: Trainable, method: Method, strategy: Strategy) -> None:
        self.model, self.strategy = model, strategy
        self.compiled: Compiled = model._kerasish_compiled
        self.step = _step_for(model, method)
        self.trains = self.step.trains
        self.executor = _executor_for(self.step, strategy)
        self._run = strategy.around(self.executor)
        self.micro_batches = context.micro_batch_sizes.get(id(model))
        if self.micro_batches and method != "predict_step":
            self._run = self.micro_batches.around(self.step, self._run)
        self._turn = Turn(None if method == "predict_step" else model)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(apart_from_caller(recording=self.trains))
            if self.trains:
                stack.enter_context(self.compiled.thawed_if_wholly_frozen(self.model))
            stack.enter_context(self.step.running())
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        """Inside, the metrics cover this runner's batches, whatever else the model is doing."""
        with self._turn.taking_part():
            with self._turn:
                self.step.begin_pass()
                self._turn.reset_metrics()
            self.executor.begin_pass()
            self.strategy.begin_pass(self.model)
            yield

    def __call__(self, batch: Nest, rows: int) -> None:
        """A training step that raises is undone, moving statistics and metrics included."""
        with self._turn:
            if self.trains:
                outer, context.in_training_step = context.in_training_step, True
                context.drawn = []
                try:
                    with Transaction():
                        logs = self._run(batch, rows)
                finally:
                    context.in_training_step = outer
            else:
                logs = self._run(batch, rows)
            if logs:
                self.step.record(logs, rows)

    def flush(self) -> None:
        """Waits for the checks of all steps so far, and brings the metrics up to date."""
        with self._turn:
            self.executor.wait()
            self.step.flush()

    def logs(self) -> Logs:
        """The results of this pass so far, on the host."""
        with self._turn:
            self.flush()
            return self.step.logs()

    def resume(self, state: Config, in_epoch: bool) -> None:
        """Goes on from its step's `state`."""
        self.step.resume(state, in_epoch)
        self.executor.begin_pass(is_resumed=in_epoch)
