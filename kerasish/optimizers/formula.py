"""The base of optimizers that have no fused kernel."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float
from kerasish.optimizers.norms import Parts
from kerasish.optimizers.optimizer import Optimizer
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable

# A weight after an update, then each of its slots.
NewValues = tuple[Tensor, ...]
# How a formula can take a weight with others. Stacked ones keep their shape, after a first axis.
Joining = Literal["end to end", "stacked", "never"]


def blend(average: Tensor, latest: Tensor, keep: float) -> Tensor:
    """One step of a moving average."""
    return average + (latest - average) * (1 - keep)


class FormulaOptimizer(Optimizer, built_in=True):
    """Subclasses define `_formula(weight, gradient, rate, *slots)`, which changes nothing.

    It gets at least 32 bits, and may get many weights joined into one. Whatever overflows in it has
    to show in what it returns. If it is not elementwise, it first gets their `Parts`.
    """

    _slot_names: ClassVar[tuple[str, ...]]
    _formula: Callable[..., NewValues]
    _is_elementwise = True

    def _slot_groups(self) -> SlotGroups:
        return [self._slot_names]

    def _squares_gradient(self, variable: Variable) -> bool:
        return True

    def _joining(self, variable: Variable) -> Joining:
        return "end to end"

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        def formula(sizes: Sequence[int], *tensors: Tensor) -> NewValues:
            weight, *slots, gradient = map(wide_float, tensors)
            parts = () if self._is_elementwise else (Parts(sizes),)
            return self._formula(*parts, weight, gradient, rate, *slots)

        alike: defaultdict[tuple, list[tuple[Tensor, Variable]]] = defaultdict(list)
        for gradient, variable in zip(gradients, variables, strict=True):
            names = (n for n in self._slot_names if self._slot_shape(n, variable) is not None)
            needs_whole = variable.is_sharded and not self._is_elementwise
            joining = "never" if needs_whole else self._joining(variable)
            alike[joining, *names].append((gradient, variable))
        for (joining, *used), pairs in alike.items():
            if joining == "never":
                for gradient, variable in pairs:
                    state = [variable, *(self._slot(name, variable) for name in used)]
                    _update_whole(formula, state, variable.joined(gradient))
                continue
            read, chosen = zip(*pairs, strict=True)
            weights = [variable.writable() for variable in chosen]
            slots = [self._slots(name, chosen) for name in used]
            kernels.update_by_parts(formula, [weights, *slots], [read], joining == "stacked")


def _update_whole(
    formula: Callable[..., NewValues], state: Sequence[Variable], gradient: Tensor
) -> None:
    tensors = [kernels.stop_gradient(one.whole()) for one in state]
    new_values = formula([math.prod(state[0].shape)], *tensors, gradient)
    for one, value in zip(state, new_values, strict=True):
        one.overwrite(kernels.cast(value, state[0].dtype))
