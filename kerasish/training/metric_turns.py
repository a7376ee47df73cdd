"""Lets several runs use the same metrics: `evaluate` on two threads, or from a callback.

They take turns, a step at a time, and each finds the metrics as it left them.
"""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.locks import Lock
from kerasish.metrics import Metric
from kerasish.training.protocol import Trainable


@dataclass
class _Table:
    """Of the runs that use some metrics."""

    lock: Lock = field(default_factory=Lock)
    turns: "list[Turn]" = field(default_factory=list)  # Of the passes that are under way.
    holder: "Turn | None" = None
    steps: list[int] = field(default_factory=list)  # The thread that is in a turn, for each one.

    def __reduce__(self) -> tuple:
        return _Table, ()

    def is_taken(self) -> bool:
        """Whether a pass is under way, and the running code is no step of it."""
        return bool(self.turns) and threading.get_ident() not in self.steps


_seating = Lock()


def _metrics_of(model: Trainable) -> list[Metric]:
    objective = model._kerasish_compiled.objective
    return [*model._kerasish_all_metrics(), *objective.given_metrics, *objective.metrics]


def _table_for(model: Trainable) -> _Table:
    """Models that share a metric share a table."""
    metrics = _metrics_of(model)
    with _seating:
        known = [metric._kerasish_runs for metric in metrics if metric._kerasish_runs]
        table = max(known, key=lambda table: len(table.turns), default=_Table())
        for metric in metrics:
            vars(metric)["_kerasish_runs"] = table
    return table


def _put_aside(model: Trainable) -> Callable[[], None]:
    """The function gives the metrics their present state back."""
    model._kerasish_compiled.loss_mean.settle()
    metrics = _metrics_of(model)
    values = {variable: variable.numpy() for metric in metrics for variable in metric.variables}
    # A user's metric may keep its state in plain attributes.
    kinds = (int, float, np.number, np.ndarray, list, dict, set, deque)
    attributes = [
        (vars(metric), {k: copy.copy(x) for k, x in vars(metric).items() if isinstance(x, kinds)})
        for metric in metrics
        if not is_built_in(type(metric))
    ]
    others = [(metric, metric._kerasish_other_state()) for metric in metrics]

    def put_back() -> None:
        model.reset_metrics()
        for metric, state in others:
            metric._kerasish_set_other_state(state)
        for live, kept in attributes:
            live.update(kept)
        for variable, value in values.items():
            variable.assign(value)

    return put_back


class Turn:
    """`with turn:` waits for any other run's step to end. With no model, it does nothing."""

    def __init__(self, model: Trainable | None) -> None:
        self.model = model
        self.table = _Table() if model is None else _table_for(model)
        self.put_back: Callable[[], None] | None = None

    def __enter__(self) -> None:
        table = self.table
        table.lock.acquire()
        if table.holder is not self:
            try:
                self._take_over()
            except BaseException:
                table.lock.release()
                raise
        table.steps.append(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        self.table.steps.pop()
        self.table.lock.release()

    def _take_over(self) -> None:
        table = self.table
        with context.setting(transaction=None, dry_run=None):
            if table.holder is not None and table.holder.model is not None:
                table.holder.put_back = _put_aside(table.holder.model)
            if self.put_back is not None:
                self.put_back()
        table.holder, self.put_back = self, None

    def reset_metrics(self) -> None:
        if self.model is not None:
            self.model.reset_metrics()

    @contextmanager
    def taking_part(self) -> Iterator[None]:
        """Afterwards the metrics keep this pass's results, unless another is still under way."""
        table = self.table
        with table.lock:
            table.turns.append(self)
        try:
            yield
        finally:
            with table.lock:
                table.turns.remove(self)
                self.put_back = None
                if table.holder is self:
                    table.holder = None
                    if table.turns:
                        table.turns[-1]._take_over()
