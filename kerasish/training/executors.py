"""How a step runs, and when its checks are read. `capture.py` has the third executor."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.types import Logs, Nest
from kerasish.graph.dry_run import dry_run
from kerasish.optimizers.loss_scale import members
from kerasish.tracking.variable import Variable
from kerasish.training.deferred_checks import DeferredChecks, Reports
from kerasish.training.first_step import Reads
from kerasish.training.step import Step, runs_on_a_device

# Takes a batch and its number of rows.
Run: TypeAlias = Callable[[Nest, int], Logs]


class Executor:
    """The eager one: a check that fails raises at once."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.run: Run = step.__call__

    def begin_pass(self, is_resumed: bool = False) -> None:
        """`is_resumed` if an earlier process has run this pass's first steps."""

    def wait(self) -> None:
        """Raises what the steps so far have not reported yet."""


class Deferred(Executor):
    """Keeps checks on the device, so that no step waits for it.

    A step that fails one changes nothing, and neither do those after it.
    """

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self.reports = Reports(partial(try_without_effect, step))
        self.run, self.is_first = self._run_deferred, True

    def begin_pass(self, is_resumed: bool = False) -> None:
        self.is_first = not is_resumed

    def _run_deferred(self, batch: Nest, rows: int) -> Logs:
        if self.is_first:  # It waits, so that what it checks can warn.
            self.is_first = False
            return self.step(batch, rows)
        checks = DeferredChecks(self.reports.so_far)
        with checks.collecting():
            logs = self.step(batch, rows)
        if checks.flags:
            self.reports.add(kernels.stack(checks.flags), checks, batch, rows)
        return logs

    def wait(self) -> None:
        self.reports.read()


def can_defer(step: Step) -> bool:
    """A user's step may read any value, and predictions are read anyway."""
    if step.trains and any(
        getattr(x, "_kerasish_is_eager", 0) for x in members(step.model.optimizer)
    ):
        return False
    return step.is_built_in and step.method != "predict_step" and runs_on_a_device()


def run_whole(step: Step, batch: Nest, rows: int) -> Logs:
    """A call that keeps nothing back from the metrics."""
    try:
        return step(batch, rows)
    finally:
        step.flush()


def try_without_effect(step: Step, batch: Nest, rows: int) -> list[Variable]:
    """Runs a batch with its checks read at once. Gives the variables that were read."""
    step.flush()
    reads = Reads()
    with dry_run(), context.setting(call=None, tapes=()), kernels.recording(step.trains), reads:
        reads.is_inside_call = True  # So that it asks for no detached aliases.
        run_whole(step, batch, rows)
    return list(reads.variables)
