"""Writes that last, or are undone, together."""

from collections.abc import Callable
from typing import Self

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.types import Tensor
from kerasish.tracking.variable import Variable


class Transaction:
    """Inside its `with` block, assignments are noted. If the block raises, they are undone.

    What it has noted goes to an enclosing transaction, which may still undo it.
    """

    __slots__ = ("_outer", "_undos", "before")

    def __init__(self) -> None:
        self.before: dict[Variable, Tensor] = {}  # The old value of each variable that changed.
        self._undos: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        self._outer, context.transaction = context.transaction, self
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        outer = context.transaction = self._outer
        if kind is not None and issubclass(kind, Exception):
            self.roll_back()
        elif outer is not None:
            outer.before |= {v: old for v, old in self.before.items() if v not in outer.before}
            outer._undos += self._undos

    def write(self, variable: Variable, value: Tensor) -> None:
        """`Variable.assign` calls this."""
        if variable.may_move:
            # New memory, since a backward pass may still need the value that was read.
            self.before.setdefault(variable, variable.storage)
            variable.move_to(value)
        else:
            self.note(variable)
            variable.overwrite(value)

    def note(self, variable: Variable) -> None:
        """Before a change that does not go through `assign`."""
        if variable not in self.before:
            self.before[variable] = kernels.copy(kernels.stop_gradient(variable.storage))

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """For state that is in no variable, such as a `rng.Snapshot`'s `restore`."""
        self._undos.append(undo)

    def roll_back(self) -> None:
        with context.setting(transaction=None):
            for variable, value in self.before.items():
                variable.overwrite(value)
            self.before.clear()
            while self._undos:
                self._undos.pop()()
