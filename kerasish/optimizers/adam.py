"""Adam and AdamW."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import DecayingOptimizerOptions, OptimizerOptions
from kerasish.base.types import Tensor
from kerasish.optimizers import headroom
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.optimizers.slots import SlotGroups
from kerasish.tracking.variable import Variable


def bias_correction(beta_1: float, beta_2: float, count: int) -> float:
    """Makes up for the start of both moving means at 0."""
    return math.sqrt(1 - beta_2**count) / (1 - beta_1**count)


@family.register
class Adam(Optimizer, built_in=True):
    """Steps by the gradient's moving mean over its moving root mean square.

    Each element so moves by about the learning rate, whatever the scale of its gradient.

    Args:
        learning_rate: A number, a `LearningRateSchedule`, or a function without arguments.
        beta_1: The share of the gradient's moving mean that an update keeps.
        beta_2: The share of the moving mean of its squares that an update keeps.
        epsilon: Added to the root mean square, so that nothing is divided by 0. As in Keras, and
            unlike in torch, that is before the correction for the means' start at 0.
        amsgrad: Divide by the largest root mean square so far.

    >>> weight = kerasish.Variable([1.0, 1.0])
    >>> kerasish.optimizers.Adam(learning_rate=0.1).apply([np.array([50.0, -0.5])], [weight])
    >>> print(weight.numpy())
    [0.9 1.1]
    """

    _update_is_fused = True

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.beta_1 = checks.fraction(self, "beta_1", beta_1)
        self.beta_2 = checks.fraction(self, "beta_2", beta_2)
        self.epsilon, self.amsgrad = checks.number(self, "epsilon", epsilon), amsgrad

    def _slot_groups(self) -> SlotGroups:
        return [("momentum", "velocity"), ("velocity_hat",)][: 2 if self.amsgrad else 1]

    def _squares_gradient(self, variable: Variable) -> bool:
        return True

    def _reach(self, gradient: float, momentum: float, rate: float) -> tuple[float, float]:
        mean = self.beta_1 * momentum + (1 - self.beta_1) * gradient
        return mean, rate / (1 - self.beta_1) * mean * headroom.gain(self.epsilon)

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        kernels.adam_update(
            [variable.writable() for variable in variables],
            gradients,
            [self._slots(name, variables) for group in self._slot_groups() for name in group],
            rate * self._for_this_update(partial(bias_correction, self.beta_1, self.beta_2)),
            (self.beta_1, self.beta_2),
            self.epsilon,
        )


@family.register
class AdamW(Adam, built_in=True):
    """`Adam` with weight decay on by default.

    The decay acts on the weights directly, so unlike an L2 penalty it is not rescaled with the
    gradient. `exclude_from_weight_decay` spares some of them.

    Args:
        weight_decay: Each update first shrinks weights by `learning_rate * weight_decay`. It may be
            0, but not None.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.AdamW(0.1, weight_decay=0.5).apply([np.zeros(1)], [weight])
    >>> print(weight.numpy())
    [0.95]
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        *options: Any,
        **kwargs: Unpack[DecayingOptimizerOptions],
    ) -> None:
        own = learning_rate, beta_1, beta_2, epsilon, amsgrad
        if weight_decay is None:
            raise checks.refuse(self, "weight_decay", None, "a number", "For no decay, use Adam.")
        super().__init__(*own, weight_decay, *options, **kwargs)


family.alias(AdamW, "adamw")
