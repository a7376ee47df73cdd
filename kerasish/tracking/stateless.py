"""Runs code on other values than the variables have, and hands back what it assigns."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable


def _holds_its_storage(variable: Variable) -> bool:
    """A counter on the host and a torch module's tensor can only be changed in place."""
    return "storage" in vars(variable)


class StatelessScope(Transaction):
    """Inside its `with` block variables have other values, and no assignment lasts.

    Gradients lead to the given tensors. While the block runs, other threads see those values too.

    Args:
        state_mapping: Pairs of a variable and its value in the block.
        collect_losses: Whether `losses` gets what the layers called in the block add.
        initialize_variables: Has to be True, since a variable gets its value as it is made.

    >>> count = kerasish.Variable(1.0)
    >>> with kerasish.StatelessScope([(count, 10.0)]) as scope:
    ...     count = count.assign_add(5.0)
    >>> float(count), float(scope.get_current_value(count))
    (1.0, 15.0)
    """

    def __init__(
        self,
        state_mapping: Iterable[tuple[Variable, Any]] | None = None,
        collect_losses: bool = False,
        initialize_variables: bool = True,
    ) -> None:
        super().__init__()
        if not initialize_variables:
            raise NotImplementedError("StatelessScope: kerasish never defers a first value.")
        self.collect_losses = collect_losses
        self.losses: list[Tensor] = []
        self._values = {v: self._fitted(v, value) for v, value in state_mapping or ()}
        self._storages: dict[Variable, Tensor] = {}  # The variables' own, while they have others.
        self._is_open = False

    @staticmethod
    def _fitted(variable: Any, value: Any) -> Tensor:
        if not isinstance(variable, Variable):
            raise ValueError(
                f"StatelessScope: got {variable!r:.60}, expected pairs of a Variable and a value."
            )
        if variable.is_sharded:
            raise NotImplementedError(
                f"{variable.path!r} is sharded, so no other tensor can stand in for it in a "
                "stateless call. Assign to it, or use DataParallel."
            )
        tensor = as_tensor(value, variable.dtype)
        if tuple(tensor.shape) != variable.shape:
            raise ValueError(
                f"Got a value of shape {tuple(tensor.shape)} for {variable.path!r}, "
                f"expected {variable.shape}."
            )
        is_other = not _holds_its_storage(variable) and tensor is not variable.storage
        if is_other and kernels.is_differentiable(tensor):
            raise NotImplementedError(
                f"No gradient can lead to a value given for {variable.path!r}, which belongs to a "
                "torch module. Detach the value, or use torch.func.functional_call."
            )
        return kernels.alias(tensor) if kernels.is_user_tensor(tensor) else tensor

    def __enter__(self) -> Self:
        super().__enter__()
        self._outer_scope, context.stateless, self._is_open = context.stateless, self, True
        for variable, value in self._values.items():
            self._give(variable, value)
        return self

    def __exit__(self, *error: Any) -> None:
        self._values = {v: self._present(v) for v in (*self._values, *self.before)}
        context.stateless, context.transaction = self._outer_scope, self._outer
        for variable, storage in self._storages.items():
            variable.storage = storage
            if self.before[variable] is storage:
                del self.before[variable]
        self._storages, self._is_open = {}, False
        self.roll_back()

    def _give(self, variable: Variable, value: Tensor) -> None:
        if _holds_its_storage(variable):
            self.before.setdefault(variable, self._storages.setdefault(variable, variable.storage))
            variable.storage = kernels.copy(value)  # An optimizer will change it in place.
        elif value is not variable.storage:
            self.note(variable)
            variable.overwrite(value)

    def write(self, variable: Variable, value: Tensor) -> None:
        self._give(variable, kernels.stop_gradient(value))

    def lend(self, variables: Iterable[Variable]) -> None:
        """Before a change in place, which no `assign` announces."""
        for variable in variables:
            self.write(variable, variable.storage)

    def _present(self, variable: Variable) -> Tensor:
        return kernels.copy(variable.whole())

    def get_current_value(self, variable: Variable) -> Tensor | None:
        """What it was given or assigned in the block, or None if neither."""
        if variable not in self._values and variable not in self.before:
            return None
        value = self._present(variable) if self._is_open else self._values[variable]
        return kernels.as_user_tensor(kernels.alias(value))

    def values_of(self, variables: Iterable[Variable]) -> list[Tensor]:
        """As they were when the block ended, whether or not they had changed."""
        for variable in (variables := list(variables)):
            self._values.setdefault(variable, self._present(variable))
        return list(map(self.get_current_value, variables))


def scope_for(owner: object, **lists: tuple[Sequence[Variable], Sequence[Any]]) -> StatelessScope:
    """`lists` has, by the name of an argument, some variables and the values given for them."""
    for name, (variables, values) in lists.items():
        if len(variables) != len(values):
            raise ValueError(
                f"{describe(owner)}: got {len(values)} values as {name}, expected "
                f"{len(variables)}: one for each of {[variable.path for variable in variables]}."
            )
    return StatelessScope(pair for both in lists.values() for pair in zip(*both, strict=True))


def refuse_in_scope(owner: object, action: str) -> None:
    if context.stateless is not None:
        raise RuntimeError(
            f"{describe(owner)}: {action} changes weights for good, so it cannot run in a "
            "StatelessScope. Use stateless_call and the optimizer's stateless_apply."
        )
