"""The base of optimizers that have no fused kernel."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.casting import wide_float
from kerasish.optimizers.optimizer import Optimizer
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable

# A weight after an update, then each of its slots.
NewValues = tuple[Tensor, ...]


def blend(average: Tensor, latest: Tensor, keep: float) -> Tensor:
    """One step of a moving average."""
    return average + (latest - average) * (1 - keep)


def root_mean_square(x: Tensor, axis: int | None = None) -> Tensor:
    """Right even where the squares would overflow or underflow. A given axis is kept."""
    keeps = axis is not None
    if 0 in x.shape:
        return ops.sum(x, axis, keepdims=keeps)
    peak = ops.max(ops.abs(x), axis, keepdims=keeps)
    scaled = x / (peak + (peak == 0))
    return peak * ops.sqrt(ops.mean(scaled * scaled, axis, keepdims=keeps))


def size_of(weight: Tensor) -> Tensor:
    """Its root mean square, with the infinities of a mask taken as 0."""
    return root_mean_square(ops.where(ops.isfinite(weight), weight, 0))


class FormulaOptimizer(Optimizer, built_in=True):
    """Subclasses define `_formula(weight, gradient, rate, *slots)`, which changes nothing.

    It gets at least 32 bits. Whatever overflows in it has to show in what it returns.
    """

    _slot_names: ClassVar[tuple[str, ...]]
    _formula: Callable[..., NewValues]
    _is_elementwise = False  # Then the formula may get many weights as one vector.

    def _slot_groups(self) -> SlotGroups:
        return [self._slot_names]

    def _squares_gradient(self, variable: Variable) -> bool:
        return True

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        if self._is_elementwise:

            def formula(*tensors: Tensor) -> NewValues:
                weight, *slots, gradient = map(wide_float, tensors)
                return self._formula(weight, gradient, rate, *slots)

            weights = [variable.writable() for variable in variables]
            slots = [self._slots(name, variables) for name in self._slot_names]
            kernels.update_together(formula, [weights, *slots], [gradients])
            return
        for gradient, variable in zip(gradients, variables, strict=True):
            names = [n for n in self._slot_names if self._slot_shape(n, variable) is not None]
            state = [variable, *(self._slot(name, variable) for name in names)]
            weight, *slots = (wide_float(kernels.stop_gradient(one.whole())) for one in state)
            gradient = variable.joined(gradient)
            new_values = self._formula(weight, wide_float(gradient), rate, *slots)
            for one, value in zip(state, new_values, strict=True):
                one.overwrite(kernels.cast(value, variable.dtype))
