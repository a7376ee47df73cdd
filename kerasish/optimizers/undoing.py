"""The plain way to keep an update finite: make it, check what it wrote, and undo it if need be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.types import Tensor
from kerasish.graph.boundary import call_given
from kerasish.ops import guard
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import HostScalar, Variable

_FIX = "Lower the learning rate, set clipnorm, or raise epsilon."


class Update(Transaction):
    """What one update writes. Unlike a step's assignments, that stays in each variable's memory."""

    def write(self, variable: Variable, value: Tensor) -> None:
        self.note(variable)
        variable.overwrite(value)

    def note(self, variable: Variable) -> None:
        if isinstance(variable, HostScalar):
            self.on_rollback(partial(setattr, variable, "number", variable.number))
        else:
            super().note(variable)

    def check(self, cause: str, but_for: Iterable[Variable] = ()) -> None:
        """Fails if anything that was finite no longer is."""
        skipped = set(but_for)
        changes = [
            (variable, old, kernels.stop_gradient(variable.storage))
            for variable, old in self.before.items()
            if variable not in skipped
        ]
        guard.check_changes(changes, cause, _FIX)

    def constrain(self, variable: Variable, constraint: Callable[[Tensor], Tensor]) -> None:
        old = kernels.copy(kernels.stop_gradient(variable.storage))
        self.before.setdefault(variable, old)
        variable.assign(call_given(constraint, variable.whole()))
        change = variable, old, kernels.stop_gradient(variable.storage)
        guard.check_changes([change], "A constraint", "Look for a division by 0 in it.")


@contextmanager
def undoable() -> Iterator[Update]:
    """Undoes its writes if any check so far has failed. Else they are final, whatever follows."""
    with kernels.recording(False), context.setting(tapes=(), transaction=None), Update() as update:
        yield update
        if (gate := context.execution.gate()) is not None:
            with context.setting(write_gate=~gate):
                overwrite_all([*update.before], [*update.before.values()])


def overwrite_all(variables: Sequence[Variable], values: Sequence[Tensor]) -> None:
    if variables:
        targets = [variable.writable() for variable in variables]
        kernels.update_together(lambda now, value: [value], [targets], [values])


def will_write(variables: Iterable[Variable]) -> None:
    """Before an update changes these in place. It is not iterated unless that may be undone."""
    if (update := context.transaction) is not None:
        new = [variable for variable in variables if variable not in update.before]
        stored = [variable for variable in new if not isinstance(variable, HostScalar)]
        if stored and kernels.is_asynchronous(stored[0].storage):
            tensors = [kernels.stop_gradient(variable.storage) for variable in stored]
            update.before.update(
                zip(stored, kernels.map_together(kernels.copy, tensors), strict=True)
            )
        for variable in new:
            update.note(variable)
