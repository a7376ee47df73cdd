"""Checks that stay on the device: a step that fails one changes nothing, and is reported later."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError
from kerasish.base.execution import Counter, Execution
from kerasish.base.types import Nest, Tensor
from kerasish.ops import guard
from kerasish.optimizers.undoing import overwrite_all
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

# So many steps may be queued on the device, each with its batch kept to explain a failure.
_MOST_UNREAD = 8


class DeferredChecks(Execution):
    """The checks of one step.

    Args:
        so_far: Whether the steps before it passed, if that is not known yet.
    """

    defers_checks = True

    def __init__(self, so_far: Tensor | None = None) -> None:
        self.so_far = so_far
        self.flags: list[Tensor] = []
        self.messages: list[str] = []
        self.counted: dict[Counter, float] = {}  # What each counter was before.
        self.assigned: dict[Variable, Tensor] = {}

    def require(self, holds: Tensor, message: str) -> None:
        axes = tuple(range(holds.ndim))
        self.flags.append(kernels.reduce("all", holds, axes, False) if axes else holds)
        self.messages.append(message)
        last = self.flags[-1]
        self.so_far = last if self.so_far is None else self.so_far & last

    def gate(self) -> Tensor:
        return kernels.full((), True, "bool") if self.so_far is None else self.so_far

    def advance(self, counter: Counter, compute: Callable[[], float]) -> None:
        self.counted.setdefault(counter, counter.number)
        counter.number = compute()

    def rewind(self) -> None:
        for counter, number in self.counted.items():
            counter.number = number

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Runs a step. What it assigns goes into each variable's own memory, if the checks hold."""
        transaction, latest = Transaction(), {}
        self.assigned = transaction.before
        try:
            with context.setting(execution=self, transaction=transaction):
                yield
            latest = {changed: changed.storage for changed in self.assigned}
        finally:
            self._settle_assignments(latest)

    def _settle_assignments(self, latest: dict[Variable, Tensor]) -> None:
        gate, moved = self.gate(), []
        for changed, before in self.assigned.items():
            if changed.may_move:  # It got new memory.
                changed.storage = before
                moved += [changed] if latest else []
            else:
                with context.setting(write_gate=~gate if latest else None):
                    changed.overwrite(before)
        with context.setting(write_gate=gate):
            overwrite_all(moved, [latest[changed] for changed in moved])


class Unread(NamedTuple):
    read: Callable[[bool], np.ndarray | None]
    checks: DeferredChecks
    batch: Nest
    rows: int
    drawn: list | None  # Its seeds.


class Reports:
    """Reads steps' checks as they arrive, and raises the first failure.

    Args:
        try_without_effect: Runs a batch with no effect and with its checks read at once. It
            gives the variables that were read.
    """

    def __init__(self, try_without_effect: Callable[[Nest, int], list[Variable]]) -> None:
        self.try_without_effect = try_without_effect
        self.unread: deque[Unread] = deque()

    @property
    def so_far(self) -> Tensor | None:
        return self.unread[-1].checks.so_far if self.unread else None

    def add(self, flags: Tensor, checks: DeferredChecks, batch: Nest, rows: int) -> None:
        self.unread.append(Unread(kernels.read_later(flags), checks, batch, rows, context.drawn))
        self.read(_MOST_UNREAD)

    def read(self, most_left: int = 0) -> None:
        unread = self.unread
        while unread and (flags := unread[0].read(len(unread) > most_left)) is not None:
            if not flags.all():
                self._fail(unread[0].checks.messages[flags.argmin()])
            unread.popleft()

    def _fail(self, message: str) -> NoReturn:
        steps = list(self.unread)
        self.unread.clear()
        for step in reversed(steps):
            step.checks.rewind()
        context.drawn = steps[0].drawn
        try:
            self.try_without_effect(steps[0].batch, steps[0].rows)  # Its error can show the value.
            raise (NonFiniteError if type(message) is guard.NonFinite else ValueError)(str(message))
        except NonFiniteError as error:
            error.batch, error.steps_ago = steps[0].batch, len(steps) - 1
            raise
