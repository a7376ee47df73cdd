"""Data-parallel runs: each process has all the weights, and computes its own rows of each batch."""

import functools
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest, ranks, seeds
from kerasish.base.types import Logs, Nest
from kerasish.data.adapters import DataAdapter
from kerasish.data.unread import Unread, whole
from kerasish.distribution.dividing import Divider
from kerasish.distribution.link import Link, Note, check_rows
from kerasish.distribution.shard import even_counts, rows_of
from kerasish.distribution.state import align, batch_of_first, digest_of
from kerasish.tensors import collective_checks
from kerasish.training import termination
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable
from kerasish.training.step import Method, Step
from kerasish.training.strategy import Strategy


class Replicated(Strategy):
    """Every process has all the weights."""

    needs_eager_steps = True
    reduces_in_backward = True
    checks_each_step = False  # Even a steady one.

    def __init__(self) -> None:
        self.link = Link(self._note, self.reduces_in_backward)
        self.dividers: dict[Method, Divider] = {}  # Each serves its step for one pass.
        self.divider: Divider | None = None  # Of the pass under way.
        self.adapters: set[DataAdapter] = set()  # Whose sources the processes have compared.
        self.unlike: set[Method] = set()  # Whose sources differ between the processes.
        self.heard = termination.NOTHING
        self.is_observed = self.wants_logs = False
        self.is_first, self.copies, self.rows = True, False, 0
        self.shown: Logs = {}

    def divide(self, adapter: DataAdapter, method: Method) -> None:
        if adapter in self.adapters:
            return
        self.adapters.add(adapter)
        heard = collective_checks.check("a comparison of the data", adapter.marks())
        if None in heard:  # A stream. The first batch of each pass is compared.
            if adapter.portion:  # It has become one, and those are only keys.
                self.unlike.add(method)
            return
        if any(None not in marks and len(set(marks)) > 1 for marks in zip_longest(*heard)):
            self.unlike.add(method)
        else:
            adapter.portion = functools.partial(self._portion, method)

    def doubt_data(self) -> None:
        self.adapters.clear()

    def _portion(self, method: Method, rows: int) -> slice:
        if method in self.unlike:
            return slice(0, rows)
        divider = self.dividers.get(method)
        return rows_of(divider.counts_for(rows) if divider else even_counts(rows, ranks.count()))

    def around(self, executor: Executor) -> Run:
        return functools.partial(self._run, executor.step)

    def begin_pass(self, model: Trainable) -> None:
        align(model)
        self.divider, self.is_first, self.copies, self.shown = None, True, False, {}

    def _divider_for(self, step: Step) -> Divider:
        if self.divider is None:
            self.divider = self.dividers[step.method] = Divider(step, self.link)
            self.copies = step.method in self.unlike
        return self.divider

    def begin_steps(self, step: Step, is_observed: bool) -> None:
        self.is_observed = any(_check_with_seeds(f"the first {step.method}", is_observed))
        self._divider_for(step)

    def _run(self, step: Step, batch: Nest, rows: int) -> Logs:
        divider, token = self._divider_for(step), "0"
        self.link.heard, self.rows = None, rows
        with collective_checks.failing_together():
            if self.is_first or self.copies or self.checks_each_step or not divider.is_steady(rows):
                batch, rows, token = self._agree(step, batch, rows)
            self.is_first, self.rows = False, rows
            logs = divider(batch, rows, token)
            if self.is_observed:
                divider.join_metrics()
        return logs

    def _agree(self, step: Step, batch: Nest, rows: int) -> tuple[Nest, int, str]:
        """Rank 0's batch, rows, and checksum of torch's generator."""
        leaves = [batch.keys] if type(batch) is Unread else nest.flatten(batch)
        token = digest_of(nest.flatten(kernels.library_random_state()))
        note = [self.is_first and digest_of(leaves), rows, token]
        heard = _check_with_seeds(f"a {step.method} on a batch of {len(leaves)} parts", note)
        self.copies = self.copies or any(theirs[:2] != heard[0][:2] for theirs in heard)
        if self.copies:
            batch = batch_of_first(whole(batch))
            step.model._kerasish_compiled.warn_once(
                "The processes read different batches, so all use rank 0's. Give each the whole "
                "data, with no DistributedSampler. To save the copying, seed its random choices.",
            )
        return batch, *heard[0][1:]

    def end_steps(self) -> None:
        if self.divider:
            self.divider.join_metrics()
        self.divider, self.link.heard, self.rows = None, None, 0

    def glance(self, read_logs: Callable[[], Logs]) -> Callable[[], Logs]:
        def recent() -> Logs:
            self.wants_logs = True
            return self.shown if self.divider and self.divider.unjoined else read_logs()

        return recent

    def _note(self) -> Note:
        stops = self.divider and getattr(self.divider.model, "stop_training", False)
        return Note(self.rows, bool(stops), termination.heard(), self.wants_logs)

    def stops(self, model: Trainable, flag: str, position: int) -> bool:
        """Unless a step is observed, this hears what was so when its gradients left."""
        divider, notes, self.link.heard = self.divider, self.link.heard, None
        if not (notes and divider and divider.unjoined):
            doing = f"the check of {flag} at step or epoch {position + 1}"
            own = self._note()._replace(stops=bool(getattr(model, flag)))
            notes = [Note(*theirs) for theirs in _check_with_seeds(doing, own)]
            check_rows(notes)
        most = Note(*map(max, zip(*notes, strict=True)))
        self.heard = int(most.signal)
        if most.wants_logs and divider:
            divider.join_metrics()
            self.shown, self.wants_logs = divider.step.logs() if self.wants_logs else {}, False
        if most.stops:
            vars(model)[flag] = True
        return bool(most.stops)

    def signal(self) -> int:
        return self.heard


def _check_with_seeds(doing: str, note: Any) -> list[Any]:
    """All go on with rank 0's seeds, since something may have drawn on one process alone."""
    stream = seeds.global_stream()
    heard = collective_checks.check(doing, [note, stream.seed, stream.draws])
    _, stream.seed, stream.draws = heard[0]
    return [theirs for theirs, *_ in heard]
