"""The base of optimizers that have no fused kernel."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.optimizers.optimizer import Optimizer
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable

# A weight after an update, then each of its slots.
NewValues = tuple[Tensor, ...]


def blend(average: Tensor, latest: Tensor, keep: float) -> Tensor:
    """One step of a moving average."""
    return average + (latest - average) * (1 - keep)


class FormulaOptimizer(Optimizer, built_in=True):
    """Subclasses define `_formula(weight, gradient, rate, *slots)`, which changes nothing."""

    _slot_names: ClassVar[tuple[str, ...]]
    _formula: Callable[..., NewValues]

    def _slot_groups(self) -> SlotGroups:
        return [self._slot_names]

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        for gradient, variable in zip(gradients, variables, strict=True):
            names = [n for n in self._slot_names if self._slot_shape(n, variable) is not None]
            state = [variable.writable(), *(self._slot(n, variable).storage for n in names)]
            weight, *slots = map(kernels.stop_gradient, state)
            new_values = self._formula(weight, gradient, rate, *slots)
            for tensor, value in zip(state, new_values, strict=True):
                kernels.assign(tensor, value)
