"""Checks that stay on the device: a step that fails one changes nothing, and is reported later."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kerasish.backend.deferred import deferring_to
from kerasish.backend.pending import HostWork, host_work, writing_if
from kerasish.backend.selection import kernels
from kerasish.base.errors import NonFiniteError
from kerasish.base.types import Nest, Tensor
from kerasish.ops import guard
from kerasish.tracking import variable
from kerasish.tracking.variable import Variable

# So many steps may be queued on the device, each with its batch kept to explain a failure.
_MOST_UNREAD = 8


class Verdict(HostWork):
    """The checks of one step.

    Args:
        so_far: Whether the steps before it passed, if that is not known yet.
    """

    def __init__(self, so_far: Tensor | None = None) -> None:
        self.so_far = so_far
        self.flags: list[Tensor] = []
        self.messages: list[str] = []
        self.counted: dict[Any, float] = {}  # What each counter was before.
        self.assigned: dict[Variable, Tensor] = {}

    def require(self, holds: Tensor, message: str) -> None:
        axes = tuple(range(holds.ndim))
        self.flags.append(kernels.reduce("all", holds, axes, False) if axes else holds)
        self.messages.append(message)
        last = self.flags[-1]
        self.so_far = last if self.so_far is None else self.so_far & last

    def gate(self) -> Tensor:
        return kernels.full((), True, "bool") if self.so_far is None else self.so_far

    def advance(self, counter: Any, compute: Callable[[], float]) -> None:
        self.counted.setdefault(counter, counter.number)
        counter.number = compute()

    def rewind(self) -> None:
        for counter, number in self.counted.items():
            counter.number = number

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Runs a step. What it assigns goes into each variable's own memory, if the checks hold."""
        token, latest = host_work.set(self), {}
        try:
            with deferring_to(self.require), variable.logging_to(self.assigned):
                yield
            latest = {changed: changed.storage for changed in self.assigned}
        finally:
            host_work.reset(token)
            self._settle_assignments(latest)

    def _settle_assignments(self, latest: dict[Variable, Tensor]) -> None:
        gate = self.gate()
        for changed, before in self.assigned.items():
            if type(changed) is Variable and not changed.trainable:  # It got new memory.
                changed.storage, wanted, value = before, gate, latest.get(changed)
            else:
                wanted, value = ~gate if latest else None, before
            if value is not None:
                with writing_if(wanted):
                    changed._write(value)


class Unread(NamedTuple):
    read: Callable[[bool], np.ndarray | None]
    verdict: Verdict
    batch: Nest
    rows: int


class Reports:
    """Reads verdicts as they arrive, and raises the first failure.

    Args:
        rehearse: Runs a batch with no effect and with its checks read at once. It gives the
            variables that were read.
    """

    def __init__(self, rehearse: Callable[[Nest, int], list[Variable]]) -> None:
        self.rehearse = rehearse
        self.unread: deque[Unread] = deque()

    @property
    def so_far(self) -> Tensor | None:
        return self.unread[-1].verdict.so_far if self.unread else None

    def add(self, flags: Tensor, verdict: Verdict, batch: Nest, rows: int) -> None:
        self.unread.append(Unread(kernels.read_later(flags), verdict, batch, rows))
        self.read(_MOST_UNREAD)

    def read(self, most_left: int = 0) -> None:
        unread = self.unread
        while unread and (flags := unread[0].read(len(unread) > most_left)) is not None:
            if not flags.all():
                self._fail(unread[0].verdict.messages[flags.argmin()])
            unread.popleft()

    def _fail(self, message: str) -> NoReturn:
        steps = list(self.unread)
        self.unread.clear()
        for step in reversed(steps):
            step.verdict.rewind()
        try:
            self.rehearse(steps[0].batch, steps[0].rows)  # Its error can show the value.
            raise (NonFiniteError if message in guard.MESSAGES else ValueError)(message)
        except NonFiniteError as error:
            error.batch, error.steps_ago = steps[0].batch, len(steps) - 1
            raise
