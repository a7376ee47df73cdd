"""Optimizers that keep a moving mean of the gradient, as Adam does."""

from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.context import context
from kerasish.base.options import OptimizerOptions
from kerasish.base.types import Tensor
from kerasish.optimizers.formula import FormulaOptimizer, NewValues, blend
from kerasish.optimizers.norms import Parts
from kerasish.optimizers.optimizer import family
from kerasish.tracking.variable import HostScalar, Variable


class TwoMoments(FormulaOptimizer, built_in=True):
    """Keeps moving means of the gradient and of its size.

    Args:
        beta_1: The share of the gradient's moving mean that an update keeps.
        beta_2: The share of the moving mean of its squares that an update keeps.
        epsilon: Added to the divisor, so that nothing is divided by 0.
    """

    _slot_names = ("momentum", "velocity")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.beta_1 = checks.fraction(self, "beta_1", beta_1)
        self.beta_2 = checks.fraction(self, "beta_2", beta_2)
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def _unbiased(self, average: Tensor, keep: float) -> Tensor:
        """A moving average without the pull of its start at 0."""
        return average / self._for_this_update(lambda count: 1 - keep**count)

    def _spread(self, velocity: Tensor) -> Tensor:
        unbias = self._for_this_update(lambda count: (1 - self.beta_2**count) ** -0.5)
        return ops.sqrt(velocity) * unbias + self.epsilon


@family.register
class Adamax(TwoMoments, built_in=True):
    """Adam that divides by a fading maximum of the gradient's magnitude.

    Args:
        beta_2: The factor by which that maximum fades at each update.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.Adamax(0.1).apply([np.array([50.0])], [weight])
    >>> print(weight.numpy())
    [0.9]
    """

    _slot_names = ("momentum", "norm")

    def _squares_gradient(self, variable: Variable) -> bool:
        return False

    def _formula(
        self, weight: Tensor, gradient: Tensor, rate: float, mean: Tensor, peak: Tensor
    ) -> NewValues:
        mean = blend(mean, gradient, self.beta_1)
        peak = ops.maximum(peak * self.beta_2, ops.abs(gradient))
        return weight - rate * self._unbiased(mean, self.beta_1) / (peak + self.epsilon), mean, peak


@family.register
class Lamb(TwoMoments, built_in=True):
    """Adam with each step scaled to the norm of its weight, which suits very large batches.

    >>> weight = kerasish.Variable([20.0])
    >>> kerasish.optimizers.Lamb(0.1).apply([np.array([3.0])], [weight])
    >>> print(weight.numpy())  # A tenth of its size.
    [18.]
    """

    _is_elementwise = False

    def _formula(
        self, parts: Parts, weight: Tensor, gradient: Tensor, rate: float, *slots: Tensor
    ) -> NewValues:
        mean = blend(slots[0], gradient, self.beta_1)
        velocity = blend(slots[1], gradient * gradient, self.beta_2)
        step = self._unbiased(mean, self.beta_1) / self._spread(velocity)
        size = parts.size_of(weight)
        scaled = ops.divide_no_nan(step, parts.root_mean_square(step))
        change = ops.where(size > 0, rate * size * scaled, rate * step)
        return weight - change, mean, velocity


@family.register
class Nadam(TwoMoments, built_in=True):
    """Adam with Nesterov's momentum, which rises from about half of `beta_1` to all of it.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.Nadam(0.1).apply([np.array([3.0])], [weight])
    >>> round(float(weight), 2)
    0.89
    """

    def _momentum_at(self, step: int) -> float:
        return self.beta_1 * (1 - 0.96**step / 2)

    def _kerasish_constructed(self) -> None:
        self._product = HostScalar(1, "float32", "momentum_product")
        self._kerasish_added.append(self._product)

    def _begin_update(self) -> None:
        def product() -> float:
            exact = self._product.number * self._momentum_at(self._updates_done + 1)
            return float(np.float32(exact))  # As a file keeps it.

        context.execution.advance(self._product, product)

    def _share_of_mean(self, count: int) -> float:
        ahead = self._momentum_at(count + 1)
        return ahead / (1 - self._product.number * ahead)

    def _share_of_gradient(self, count: int) -> float:
        return (1 - self._momentum_at(count)) / (1 - self._product.number)

    def _formula(
        self, weight: Tensor, gradient: Tensor, rate: float, mean: Tensor, velocity: Tensor
    ) -> NewValues:
        mean = blend(mean, gradient, self.beta_1)
        velocity = blend(velocity, gradient * gradient, self.beta_2)
        step = mean * self._for_this_update(self._share_of_mean)
        step = step + gradient * self._for_this_update(self._share_of_gradient)
        return weight - rate * step / self._spread(velocity), mean, velocity


@family.register
class Lion(FormulaOptimizer, built_in=True):
    """Moves each element by the learning rate, against the sign of a blend of its gradients.

    It keeps one value for each weight, where `Adam` keeps two, and usually wants a lower rate.

    Args:
        beta_1: The share of the moving mean, against the gradient's, in the step's direction.
        beta_2: The share of the moving mean that an update keeps.

    >>> weight = kerasish.Variable([1.0, 1.0])
    >>> kerasish.optimizers.Lion(0.25).apply([np.array([50.0, -0.001])], [weight])
    >>> weight.numpy().tolist()
    [0.75, 1.25]
    """

    _slot_names = ("momentum",)

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.beta_1 = checks.number(self, "beta_1", beta_1, most=1.0)
        self.beta_2 = checks.number(self, "beta_2", beta_2, most=1.0)

    def _squares_gradient(self, variable: Variable) -> bool:
        return False

    def _formula(self, weight: Tensor, gradient: Tensor, rate: float, mean: Tensor) -> NewValues:
        direction = ops.sign(blend(mean, gradient, self.beta_1))
        return weight - rate * direction, blend(mean, gradient, self.beta_2)
