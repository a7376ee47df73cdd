"""Gradient descent."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import OptimizerOptions
from kerasish.base.types import Tensor
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable


@family.register
class SGD(Optimizer, built_in=True):
    """Steps against the gradient, with optional momentum.

    Each update sets `velocity = momentum * velocity - learning_rate * gradient`, and adds the
    velocity to the weight.

    Args:
        momentum: The share of the last step that is taken again, from 0 to 1.
        nesterov: Whether to look one step ahead, by adding
            `momentum * velocity - learning_rate * gradient` in place of the velocity.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.SGD(learning_rate=0.25).apply([np.array([2.0])], [weight])
    >>> print(weight.numpy())
    [0.5]
    """

    _update_is_fused = True

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.momentum = checks.number(self, "momentum", momentum, most=1.0)
        self.nesterov = nesterov

    def _slot_groups(self) -> SlotGroups:
        return [("momentum",)] if self.momentum else []

    def _reach(self, gradient: float, momentum: float, rate: float) -> tuple[float, float]:
        step = self.momentum * momentum + rate * gradient
        return step, step

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        weights = [variable.writable() for variable in variables]
        if self.momentum:
            velocities = self._slots("momentum", variables)
            kernels.scale_and_add(velocities, self.momentum, gradients, -rate)
            kernels.scale_and_add(weights, 1, velocities, self.momentum if self.nesterov else 1)
        if self.nesterov or not self.momentum:
            kernels.scale_and_add(weights, 1, gradients, -rate)
