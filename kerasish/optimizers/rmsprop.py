"""RMSprop."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import OptimizerOptions
from kerasish.base.types import Tensor
from kerasish.optimizers import headroom
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable


@family.register
class RMSprop(Optimizer, built_in=True):
    """Divides each gradient by its moving root mean square.

    Args:
        rho: The share of the moving mean of squares that an update keeps.
        momentum: The share of the last step that is taken again, from 0 to 1.
        epsilon: Added under the root, so that nothing is divided by 0.
        centered: Divide by the moving standard deviation instead.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.RMSprop(0.1, rho=0.75).apply([np.array([8.0])], [weight])
    >>> print(weight.numpy())  # 1 - 0.1 * 8 / sqrt(0.25 * 64)
    [0.8]
    """

    _update_is_fused = True

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.rho = checks.number(self, "rho", rho, most=1.0)
        self.momentum = checks.number(self, "momentum", momentum, most=1.0)
        self.epsilon, self.centered = checks.number(self, "epsilon", epsilon), centered

    def _slot_groups(self) -> SlotGroups:
        used = {"velocity": True, "momentum": self.momentum, "average_gradient": self.centered}
        return [(name,) for name in used if used[name]]

    def _squares_gradient(self, variable: Variable) -> bool:
        return True

    def _reach(self, gradient: float, momentum: float, rate: float) -> tuple[float, float]:
        step = self.momentum * momentum + rate * gradient * headroom.gain(self.epsilon) ** 0.5
        return step, step

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        weights = [variable.writable() for variable in variables]
        averages = self._slots("average_gradient", variables) if self.centered else None
        state = gradients, self._slots("velocity", variables), averages, self.rho, self.epsilon
        if not self.momentum:
            kernels.rmsprop_update(weights, *state, -rate)
            return
        momentums = self._slots("momentum", variables)
        kernels.scale_and_add(momentums, self.momentum, None, 0)
        kernels.rmsprop_update(momentums, *state, rate)
        kernels.scale_and_add(weights, 1, momentums, -1)


family.alias(RMSprop, "rmsprop")
