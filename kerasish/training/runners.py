"""One batch of training, evaluation or prediction: by the built-in step or the model's own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np

from kerasish.backend.convert import as_array, as_tensor
from kerasish.backend.deferred import deferred_checks
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Config, Logs, Nest
from kerasish.data.batch import unpack_x_y_sample_weight
from kerasish.graph import probing
from kerasish.graph.frame import current_frame, exposed, plain
from kerasish.layers import torch_modules
from kerasish.metrics.metric import is_running_result
from kerasish.ops import guard
from kerasish.tracking import variable
from kerasish.training import parallel
from kerasish.training.compiled import Compiled
from kerasish.training.first_step import Reads
from kerasish.training.steps import TestStep, TrainStep, overrides
from kerasish.training.verdicts import Reports, Verdict


class Runner(Protocol):
    def __call__(self, batch: Nest, rows: int) -> None: ...

    def flush(self) -> None:
        """Raises what the steps so far have not reported yet."""

    def logs(self) -> Logs:
        """The results so far, on the host."""


def _on_host(value: Any) -> Any:
    array = as_array(value)
    return float(array) if array.ndim == 0 and array.dtype.kind in "biuf" else np.array(array)


def flat_logs(logs: Logs) -> Logs:
    flat: Logs = {}
    for name, value in logs.items():
        flat |= flat_logs(value) if isinstance(value, dict) else {name: value}
    return flat


@contextmanager
def apart_from_caller(recording: bool) -> Iterator[None]:
    """A run is not part of the call or the tape that it may be started from."""
    frame, tapes = current_frame.set(None), variable.open_tapes.set(())
    try:
        with kernels.recording(recording):
            yield
    finally:
        variable.open_tapes.reset(tapes)
        current_frame.reset(frame)


class Evaluator:
    """Runs `test_step`."""

    method, built_in = "test_step", TestStep

    def __init__(self, model: Any, compiled: Compiled) -> None:
        self.model, self.compiled = model, compiled
        self.step = None if overrides(model, self.method) else self.built_in(model, compiled)
        self.reports = Reports(self._rehearse)
        self.start()

    def start(self) -> None:
        """Begins an epoch."""
        if self.step:
            self.step.flush()
            self.step.gathered_at = -1  # The clock misses what a callback does to a plain list.
        self.model.reset_metrics()
        self.is_queued: bool | None = None
        if not self.step:
            self.scope = torch_modules.step_scope(self.model, self.method == "train_step")
        self.latest: Logs = {}
        self.sums: dict[str, tuple[float, int]] = {}
        self.averaged: set[str] = set()  # What a step reports for its batch alone.
        self.metrics = [] if self.step else self.model.metrics
        parallel.align(self.model)

    def state(self) -> Config:
        """What it has gathered in this epoch, for a backup. Flush first."""
        return {
            "latest": self.latest,
            "sums": self.sums,
            "averaged": sorted(self.averaged),
            "is_queued": self.is_queued,
            "may_queue": bool(self.step and self.step.may_queue),
        }

    def resume(self, state: Config, in_epoch: bool) -> None:
        """Goes on from `state`, after `start`."""
        if self.step:  # So that the metrics get the batches in the same groups.
            self.step.may_queue = state["may_queue"]
        if in_epoch:
            self.latest, self.sums = state["latest"], state["sums"]
            self.averaged = set(state["averaged"])
            # On a GPU an epoch's first step takes other kernels, and this is not its first.
            on_device = any(kernels.is_queued(v.storage) for v in self.model.weights)
            self.is_queued = (state["is_queued"] and on_device) or None

    def __call__(self, batch: Nest, rows: int) -> None:
        if ranks.together():
            parallel.run_step(self, batch, rows)
            return
        self.compiled.set_batch_rows(rows)
        if not self.step:
            self._note(self._custom_logs(batch), rows)
            return
        if self.is_queued is None:
            tensors = filter(kernels.is_tensor, nest.flatten(batch))
            self.is_queued = any(map(kernels.is_queued, tensors))
        elif self.is_queued:  # The first step waits, so that what it checks can warn.
            self._step_without_waiting(self.step, batch, rows)
            return
        self.step.__call__(batch, rows)

    def _step_without_waiting(self, step: TestStep, batch: Nest, rows: int) -> None:
        verdict = Verdict(self.reports.so_far)
        with verdict.collecting():
            step(batch, rows)
        if verdict.flags:
            self.reports.add(kernels.stack(verdict.flags), verdict, batch, rows)

    def _whole_step(self, batch: Nest, rows: int) -> Logs | None:
        """A step that leaves nothing queued for the metrics."""
        self.compiled.set_batch_rows(rows)
        if not self.step:
            return self._custom_logs(batch)
        try:
            self.step(batch, rows)
        finally:
            self.step.flush()
        return None

    def _rehearse(self, batch: Nest, rows: int) -> list[variable.Variable]:
        if self.step:
            self.step.flush()
        recording = isinstance(self, Trainer)
        with probing.rehearsal():
            reads = Reads()
            with apart_from_caller(recording), reads:
                reads.is_inside_call = True  # So that it borrows nothing.
                self._whole_step(batch, rows)
        return list(reads.variables)

    def flush(self) -> None:
        """Waits for the checks of all steps so far, and brings the metrics up to date."""
        self.reports.read()
        if self.step:
            self.step.flush()

    def _custom_logs(self, batch: Nest) -> Logs:
        with self.scope():
            logs = getattr(self.model, self.method)(exposed(batch))
        if not isinstance(logs, dict):
            raise TypeError(
                f"{describe(self.model)}: {self.method} returned {type(logs).__name__}, expected a "
                "dict of logs, such as {'loss': loss}."
            )
        return flat_logs(logs)

    def _note(self, logs: Logs, rows: int) -> None:
        for name, value in logs.items():
            self.latest[name] = number = _on_host(value)
            if isinstance(number, float) and not is_running_result(value):
                total, count = self.sums.get(name, (0.0, 0))
                self.sums[name] = total + number * rows, count + rows
                if name not in self.averaged and number not in self._results_named(name):
                    self.averaged.add(name)

    def _results_named(self, name: str) -> list[float]:
        """A step may have passed a metric's result through `float`, which leaves no mark."""
        objective = self.compiled.objective
        results = [m.result() for m in self.metrics if m.name == name]
        results += [value for key, value in objective.result().items() if key == name]
        on_host = (_on_host(value) for value in results if not isinstance(value, dict))
        return [value for value in on_host if isinstance(value, float)]

    def logs(self) -> Logs:
        self.flush()
        if not self.step:
            means = {name: total / count for name, (total, count) in self.sums.items()}
            return self.latest | {name: means[name] for name in self.averaged}
        return {name: _on_host(value) for name, value in self.model.get_metrics_result().items()}


class Trainer(Evaluator):
    """Runs `train_step`. A step that meets a NaN is undone, moving statistics included."""

    method, built_in = "train_step", TrainStep

    @contextmanager
    def running(self) -> Iterator[None]:
        self.undo_log: dict = {}
        with ExitStack() as stack:
            stack.enter_context(apart_from_caller(recording=True))
            stack.enter_context(self.compiled.thawed_if_wholly_frozen(self.model))
            if isinstance(self.step, TrainStep):
                stack.enter_context(self.step.running())
            else:
                self.compiled.warn_of_trainable_in_frozen(
                    self.model, set(map(id, self.model.trainable_weights))
                )
            yield

    def __call__(self, batch: Nest, rows: int) -> None:
        log, guarding = variable.undo_log.set(self.undo_log), guard.in_training_step.set(True)
        try:
            jit = self.compiled.jit
            logs = jit and jit.run(self.model, self._whole_step, self.reports, batch, rows)
            if logs is None:
                super().__call__(batch, rows)
            elif logs:
                self._note(logs, rows)
        except NonFiniteError:
            variable.undo(self.undo_log)
            raise
        finally:
            self.undo_log.clear()
            variable.undo_log.reset(log)
            guard.in_training_step.reset(guarding)

    def _custom_logs(self, batch: Nest) -> Logs:
        logs = super()._custom_logs(batch)
        if deferred_checks.get():
            losses = [as_tensor(value) for name, value in logs.items() if name.endswith("loss")]
            updated = [v.storage for v in variable.undo_log.get() or () if v.trainable]
            if losses or updated:
                guard.check_losses([*map(plain, losses), *updated])
            return logs
        for name, value in logs.items():
            if name.endswith("loss") and not np.isfinite(as_array(value)).all():
                raise NonFiniteError(f"The {name} that train_step returned is NaN or infinite")
        # A step that assigns its own updates passes no optimizer, which would check the gradients.
        for weight, before in self.undo_log.items():
            if weight.trainable and not _is_finite(weight.storage) and _is_finite(before):
                raise NonFiniteError(f"The update of {weight.path!r} is NaN or infinite")
        return logs


def explain_non_finite(error: NonFiniteError, where: str, batch: Nest) -> NonFiniteError:
    batch = batch if error.batch is None else error.batch
    parts = zip(("x", "y", "sample_weight"), unpack_x_y_sample_weight(batch), strict=True)
    culprits = [name for name, part in parts if not _is_finite(part)]
    if culprits:
        cause = (
            f"The batch itself holds a NaN or an infinity, in {' and '.join(culprits)}. "
            "Remove or fill such values."
        )
    else:
        cause = (
            "The batch itself is finite. Lower the learning rate, scale the inputs, set clipnorm, "
            "or look for a log, a root or a division at 0."
        )
    return NonFiniteError(f"{error} at {where}. {cause} It has not reached the weights.")


def _is_finite(part: Nest) -> bool:
    tensors = filter(kernels.is_tensor, nest.flatten(part))
    return kernels.all_finite([x for x in tensors if kernels.dtype(x) in dtypes.FLOATS])
