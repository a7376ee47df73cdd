"""A progress bar for hand-written loops."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.printing import say
from kerasish.callbacks import progress
from kerasish.tensors.convert import as_array

Values = Iterable[tuple[str, Any]] | None
_INTERVALS_IN_LOGS = 600


class Progbar:
    """Shows how far a loop is, and the means of the values that it reports.

    Where the output is not a terminal or a notebook, it prints the last line, and one every 600
    `interval`s before: by default, two a minute.

    Args:
        target: The number of steps, or None if it is not known.
        width: Of the bar, in characters.
        verbose: 0 for nothing, 1 for a bar, 2 for the last line only.
        interval: The least time between two drawings, in seconds.
        stateful_metrics: Names to show as last given. The others are averaged over the steps.
        stateless_metrics: Instead of that, the only names to average.
        unit_name: What a step is called.

    >>> bar = kerasish.utils.Progbar(2, verbose=2)
    >>> for loss in (1.0, 3.0):
    ...     bar.add(1, [("loss", loss)])
    2/2 - ... - loss: 2...
    """

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        stateless_metrics: Iterable[str] | None = None,
        unit_name: str = "step",
    ) -> None:
        if stateful_metrics is not None and stateless_metrics is not None:
            raise ValueError("Progbar: got stateful_metrics and stateless_metrics. Pass only one.")
        if target is not None:
            checks.number(self, "target", target)
        self.target, self.interval, self.unit_name = target, interval, unit_name
        self.width = checks.integer(self, "width", width)
        self.verbose = progress.verbosity("Progbar", verbose)
        self.stateful_metrics = set(stateful_metrics or ())
        self.stateless_metrics = None if stateless_metrics is None else set(stateless_metrics)
        self._totals: dict[str, tuple[float, int]] = {}
        self._seen = self._drawn_length = 0
        self._started, self._drawn_at = time.perf_counter(), -np.inf

    def update(self, current: int, values: Values = None, finalize: bool | None = None) -> None:
        """Moves to step `current`. `values` are (name, value) pairs for the steps just done."""
        steps = max(current - self._seen, 1)
        for name, value in values or ():
            total, count = self._totals.get(name, (0.0, 0)) if self._averages(name) else (0.0, 0)
            self._totals[name] = total + float(np.mean(as_array(value))) * steps, count + steps
        self._seen = current
        if finalize is None:
            finalize = self.target is not None and current >= self.target
        is_live = self.verbose == 1 and progress.is_watched()
        is_due = time.perf_counter() - self._drawn_at >= self.interval
        quiet_for = time.perf_counter() - max(self._drawn_at, self._started)
        is_log_due = self.verbose == 1 and quiet_for >= _INTERVALS_IN_LOGS * self.interval
        if is_live and (finalize or is_due):
            line = self._line(with_bar=True)
            print("\r" + line.ljust(self._drawn_length), end="\n" if finalize else "", flush=True)
            self._drawn_length, self._drawn_at = len(line), time.perf_counter()
        elif self.verbose and (finalize or is_log_due):
            say(self._line(with_bar=False))
            self._drawn_at = time.perf_counter()

    def add(self, n: int, values: Values = None) -> None:
        """Moves `n` steps on."""
        self.update(self._seen + n, values)

    def _averages(self, name: str) -> bool:
        if self.stateless_metrics is not None:
            return name in self.stateless_metrics
        return name not in self.stateful_metrics

    def _line(self, with_bar: bool) -> str:
        seconds = time.perf_counter() - self._started
        place = f"{self._seen}/{'?' if self.target is None else self.target}"
        timing = f"{seconds:.1f}s"
        if with_bar and self.target:
            filled = int(self.width * min(self._seen / self.target, 1))
            place += f" |{'#' * filled:{self.width}}|"
            if 0 < self._seen < self.target:
                timing = f"{seconds * (self.target / self._seen - 1):.0f}s left"
        rate = f"{self._seen / max(seconds, 1e-9):,.1f} {self.unit_name}/s"
        means = {name: total / count for name, (total, count) in self._totals.items()}
        return " - ".join([place, timing, rate, *progress.describe_logs(means)])
