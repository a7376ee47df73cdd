"""An optimizer that averages its iterates in place of following a schedule."""

from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import OptimizerOptions
from kerasish.base.types import Tensor
from kerasish.optimizers.adam_kin import TwoMoments
from kerasish.optimizers.formula import NewValues, blend
from kerasish.optimizers.optimizer import family
from kerasish.tracking.variable import Variable


@family.register
class ScheduleFreeAdamW(TwoMoments, built_in=True):
    """Keeps each weight between an RMSprop-like iterate and the mean of all iterates so far.

    The averaging takes the place of a falling learning rate, so the length of the run need not be
    known beforehand.

    Args:
        beta_1: The share of the mean in the weight.
        beta_2: The share of the moving mean of squared gradients that an update keeps.
        warmup_steps: The iterate's learning rate rises linearly over so many updates.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.ScheduleFreeAdamW(0.1, warmup_steps=2).apply([np.ones(1)], [weight])
    >>> print(weight.numpy())
    [0.95]
    """

    def __init__(
        self,
        learning_rate: Any = 0.0025,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        warmup_steps: int = 0,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, *options, **kwargs)
        self.warmup_steps = checks.integer(self, "warmup_steps", warmup_steps, 0)

    def _slot_start(self, name: str, variable: Variable) -> Any:
        # Keras calls the iterate "momentum".
        return variable.storage if name == "momentum" else super()._slot_start(name, variable)

    def _formula(
        self, weight: Tensor, gradient: Tensor, rate: float, iterate: Tensor, velocity: Tensor
    ) -> NewValues:
        velocity = blend(velocity, gradient * gradient, self.beta_2)
        warm = self._for_this_update(lambda count: min(count / (self.warmup_steps or 1), 1.0))
        step = rate * warm * gradient / self._spread(velocity)
        share = self._for_this_update(lambda count: 1 / count)  # Of the new iterate in the mean.
        # The mean itself is not kept: it follows from the weight and the iterate.
        gap = ops.where(iterate == weight, 0, iterate - weight)  # A mask's infinities stay.
        moved = weight + share * gap - step * (1 - self.beta_1 * (1 - share))
        return moved, iterate - step, velocity


family.alias(ScheduleFreeAdamW, "schedulefreeadamw")
