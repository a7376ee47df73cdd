"""Optimizers that scale each step by the squares of past gradients, as Adagrad does."""

import math
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import OptimizerOptions
from kerasish.base.types import Shape, Tensor
from kerasish.optimizers.formula import FormulaOptimizer, Joining, NewValues, blend
from kerasish.optimizers.norms import Parts, root_mean_square
from kerasish.optimizers.optimizer import family
from kerasish.tracking.variable import Variable


class _Accumulating(FormulaOptimizer, built_in=True):
    """Keeps the sum of each element's squared gradients.

    Args:
        initial_accumulator_value: Where the sum of squared gradients starts.
    """

    initial_accumulator_value: float

    def _slot_start(self, name: str, variable: Variable) -> Any:
        if name == "accumulator":
            return self.initial_accumulator_value
        return super()._slot_start(name, variable)


@family.register
class Adagrad(_Accumulating, built_in=True):
    """Divides each gradient by the root of the sum of all its squares so far.

    Elements that seldom get a gradient, such as the rows of rare ids, so keep taking large steps.

    Args:
        epsilon: Added to that sum, so that nothing is divided by 0.

    >>> weight = kerasish.Variable([1.0])
    >>> optimizer = kerasish.optimizers.Adagrad(1.0, initial_accumulator_value=9.0)
    >>> optimizer.apply([np.array([4.0])], [weight])
    >>> print(weight.numpy())  # 1 - 4 / sqrt(9 + 16)
    [0.2]
    """

    _slot_names = ("accumulator",)

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.initial_accumulator_value = checks.number(
            self, "initial_accumulator_value", initial_accumulator_value
        )
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def _formula(self, weight: Tensor, gradient: Tensor, rate: float, squares: Tensor) -> NewValues:
        squares = squares + gradient * gradient
        return weight - rate * gradient * ops.rsqrt(squares + self.epsilon), squares


@family.register
class Adadelta(FormulaOptimizer, built_in=True):
    """Scales each gradient by the size of recent steps over that of recent gradients.

    The original method has `learning_rate=1.0`.

    Args:
        rho: The share of each moving mean that an update keeps.
        epsilon: Added to both mean squares. It also sets the size of the first steps.

    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.Adadelta(1.0, rho=0.0, epsilon=0.01).apply([np.array([50.0])], [weight])
    >>> print(weight.numpy())
    [0.9]
    """

    _slot_names = ("accumulated_grad", "accumulated_delta_var")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.rho = checks.number(self, "rho", rho, most=1.0)
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def _formula(
        self, weight: Tensor, gradient: Tensor, rate: float, squares: Tensor, steps: Tensor
    ) -> NewValues:
        squares = blend(squares, gradient * gradient, self.rho)
        step = gradient * ops.rsqrt(squares + self.epsilon) * ops.sqrt(steps + self.epsilon)
        return weight - rate * step, squares, blend(steps, step * step, self.rho)


@family.register
class Ftrl(_Accumulating, built_in=True):
    """Follows the regularized leader, which suits wide linear models with sparse features.

    Each weight is computed anew from sums over all its gradients, so an L1 penalty gives exact
    zeros.

    Args:
        learning_rate_power: How the rate falls with the sum of squared gradients. 0 fixes it.
        l1_regularization_strength: Holds a weight at exactly 0 until its gradients outweigh this.
        l2_regularization_strength: Damps the weights, and counts for less as training goes on.
        l2_shrinkage_regularization_strength: An L2 penalty that is added to every gradient.
        beta: Lowers the rate in the first steps.

    >>> weight = kerasish.Variable([0.0, 0.0])
    >>> optimizer = kerasish.optimizers.Ftrl(0.1, l1_regularization_strength=1.0)
    >>> optimizer.apply([np.array([0.5, -2.0])], [weight])
    >>> (weight.numpy() == 0).tolist()
    [True, False]
    """

    _slot_names = ("accumulator", "linear")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: float = 0.0,
        l2_regularization_strength: float = 0.0,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: float = 0.0,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.learning_rate_power = checks.number(
            self, "learning_rate_power", learning_rate_power, -math.inf, 0.0
        )
        self.initial_accumulator_value = checks.number(
            self, "initial_accumulator_value", initial_accumulator_value
        )
        self.l1_regularization_strength = checks.number(
            self, "l1_regularization_strength", l1_regularization_strength
        )
        self.l2_regularization_strength = checks.number(
            self, "l2_regularization_strength", l2_regularization_strength
        )
        self.l2_shrinkage_regularization_strength = checks.number(
            self, "l2_shrinkage_regularization_strength", l2_shrinkage_regularization_strength
        )
        self.beta = checks.number(self, "beta", beta)

    def _formula(
        self, weight: Tensor, gradient: Tensor, rate: float, squares: Tensor, linear: Tensor
    ) -> NewValues:
        # The formula divides by the rate, and a warm-up starts at 0.
        old, stands = (weight, squares, linear), rate == 0
        rate = rate + stands
        power, l1 = -self.learning_rate_power, self.l1_regularization_strength
        before, squares = squares**power, squares + gradient * gradient
        after = squares**power
        pull = 2 * self.l2_shrinkage_regularization_strength - (after - before) / rate
        linear = linear + gradient + pull * weight
        curvature = after + self.beta + 2 * self.l2_regularization_strength * rate
        weight = ops.divide_no_nan(ops.clip(linear, -l1, l1) - linear, curvature) * rate
        new = weight, squares, linear
        return tuple(ops.where(stands, *pair) for pair in zip(old, new, strict=True))


@family.register
class Adafactor(FormulaOptimizer, built_in=True):
    """Estimates a matrix's squared gradients from their row and column means.

    As in Keras, it also keeps the full estimate, so its state is about as large as the weights.

    Args:
        beta_2_decay: Update `n` replaces the share `n ** beta_2_decay` of the moving means.
        epsilon_1: Added to each squared gradient.
        epsilon_2: Steps grow with a weight's root mean square, taken as at least this.
        clip_threshold: The largest root mean square of a step, before that scaling.
        relative_step: Keep the rate of update `n` at or below `1 / sqrt(n)`.

    >>> weight = kerasish.Variable([2.0])
    >>> kerasish.optimizers.Adafactor(0.1).apply([np.array([50.0])], [weight])
    >>> print(weight.numpy())  # A tenth of its size.
    [1.8]
    """

    _slot_names = ("row_means", "column_means", "velocity")
    _is_elementwise = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_2_decay: float = -0.8,
        epsilon_1: float = 1e-30,
        epsilon_2: float = 0.001,
        clip_threshold: float = 1.0,
        relative_step: bool = True,
        *options: Any,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, *options, **kwargs)
        self.beta_2_decay = checks.number(self, "beta_2_decay", beta_2_decay, -math.inf, 0.0)
        self.epsilon_1 = checks.number(self, "epsilon_1", epsilon_1)
        self.epsilon_2 = checks.number(self, "epsilon_2", epsilon_2)
        self.clip_threshold = checks.number(self, "clip_threshold", clip_threshold, 1e-30)
        self.relative_step = relative_step

    def _slot_shape(self, name: str, variable: Variable) -> Shape:
        shape = variable.shape
        if name not in ("row_means", "column_means"):
            return shape
        if len(shape) < 2:
            return ()  # Unused, but Keras's files have a place for it.
        return shape[:-1] if name == "row_means" else (*shape[:-2], shape[-1])

    def _joining(self, variable: Variable) -> Joining:
        return "end to end" if len(variable.shape) < 2 else "stacked"

    def _formula(
        self, parts: Parts, weight: Tensor, gradient: Tensor, rate: float, *slots: Tensor
    ) -> NewValues:
        if 0 in weight.shape:  # Its means would be NaN.
            return weight, *slots
        rows, columns, velocity = slots
        squares = gradient * gradient + self.epsilon_1
        keep = self._for_this_update(lambda count: 1 - count**self.beta_2_decay)
        if weight.ndim < 2:
            velocity = blend(velocity, squares, keep)
            spread = ops.sqrt(velocity)
        else:
            rows = blend(rows, ops.mean(squares, -1), keep)
            columns = blend(columns, ops.mean(squares, -2), keep)
            # In roots, whose sums do not overflow, and whose products do not underflow.
            shares = ops.divide_no_nan(roots := ops.sqrt(rows), root_mean_square(roots, -1))
            spread = shares[..., None] * ops.sqrt(columns)[..., None, :]
            velocity = spread * spread
        step = ops.divide_no_nan(gradient, spread)  # It is 0 only if there has been no gradient.
        length = ops.maximum(parts.root_mean_square(step), self.clip_threshold)
        step = step / length * self.clip_threshold
        if self.relative_step:
            limit = self._for_this_update(lambda count: count**-0.5)
            rate = rate * (rate <= limit) + limit * (rate > limit)
        size = rate * ops.maximum(parts.size_of(weight), self.epsilon_2)
        return weight - size * step, rows, columns, velocity
