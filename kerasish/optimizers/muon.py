"""Muon."""

import math
import operator
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import describe
from kerasish.base.types import Shape, Tensor
from kerasish.graph.boundary import call_user_code
from kerasish.optimizers.adam import bias_correction
from kerasish.optimizers.formula import FormulaOptimizer, Joining, NewValues, blend
from kerasish.optimizers.norms import Parts, root_mean_square
from kerasish.optimizers.optimizer import family
from kerasish.tracking.variable import Variable


def _matches(pattern: str, variable: Variable) -> bool:
    return any(re.search(pattern, path) for path in (variable.path, variable.short_path))


def _transposed(matrices: Tensor) -> Tensor:
    return ops.swapaxes(matrices, -2, -1)


@family.register
class Muon(FormulaOptimizer, built_in=True):
    """Steps each matrix by its momentum made nearly orthogonal, and everything else by AdamW.

    Args:
        adam_beta_1, adam_beta_2, adam_weight_decay, epsilon: For the variables that go to AdamW:
            its argument of that name.
        weight_decay: Each update first shrinks the matrices that do not go to AdamW by
            `learning_rate * weight_decay`.
        exclude_layers: Regular expressions. A matrix whose `path` has one goes to AdamW.
        exclude_embeddings: Whether a matrix whose `path` has "embedding" goes to AdamW.
        muon_a, muon_b, muon_c: The coefficients of the Newton-Schulz iteration.
        adam_lr_ratio: AdamW's learning rate, as a multiple of `learning_rate`.
        momentum: The share of a matrix's running sum of gradients that an update keeps.
        ns_steps: The number of Newton-Schulz iterations.
        nesterov: Whether to step by `gradient + momentum * sum`, in place of that sum.
        rms_rate: The root mean square that a step is scaled to, as a multiple of the learning rate.
            None leaves it.

    >>> matrix, vector = kerasish.Variable(np.eye(2)), kerasish.Variable([1.0, 1.0])
    >>> optimizer = kerasish.optimizers.Muon()
    >>> optimizer.build([matrix, vector])
    >>> [slot.shape for slot in optimizer.variables[2:]]  # A matrix needs only one.
    [(2, 2), (2,), (2,)]
    """

    _slot_names = ("momentum", "velocity")
    _is_elementwise = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        exclude_layers: Sequence[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = 3.4445,
        muon_b: float = -4.775,
        muon_c: float = 2.0315,
        adam_lr_ratio: float = 1,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate, weight_decay, clipnorm, clipvalue, global_clipnorm, use_ema,
            ema_momentum, ema_overwrite_frequency, loss_scale_factor, gradient_accumulation_steps,
            name, **kwargs,
        )  # fmt: skip
        self.adam_beta_1 = checks.fraction(self, "adam_beta_1", adam_beta_1)
        self.adam_beta_2 = checks.fraction(self, "adam_beta_2", adam_beta_2)
        self.adam_weight_decay = self._optional("adam_weight_decay", adam_weight_decay)
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.exclude_layers = list(exclude_layers or ())
        if isinstance(exclude_layers, str) or any(type(x) is not str for x in self.exclude_layers):
            raise checks.refuse(self, "exclude_layers", exclude_layers, "a list of strings")
        self.exclude_embeddings, self.nesterov = exclude_embeddings, nesterov
        self.muon_a = checks.number(self, "muon_a", muon_a, -math.inf)
        self.muon_b = checks.number(self, "muon_b", muon_b, -math.inf)
        self.muon_c = checks.number(self, "muon_c", muon_c, -math.inf)
        self.adam_lr_ratio = checks.number(self, "adam_lr_ratio", adam_lr_ratio)
        self.momentum = checks.number(self, "momentum", momentum, most=1.0)
        self.ns_steps = checks.integer(self, "ns_steps", ns_steps, 0)
        self.rms_rate = self._optional("rms_rate", rms_rate)

    def _goes_to_adam(self, variable: Variable) -> bool:
        return (
            len(variable.shape) != 2
            or (self.exclude_embeddings and "embedding" in variable.path.lower())
            or any(_matches(pattern, variable) for pattern in self.exclude_layers)
        )

    def _slot_shape(self, name: str, variable: Variable) -> Shape:
        return None if name == "velocity" and not self._goes_to_adam(variable) else variable.shape

    def _squares_gradient(self, variable: Variable) -> bool:
        return self._goes_to_adam(variable)

    def _begin_update(self) -> None:
        for pattern in () if self._updates_done else self.exclude_layers:
            if not any(_matches(pattern, variable) for variable in self._kerasish_index):
                raise ValueError(
                    f"{describe(self)}: {pattern!r} in exclude_layers matches no weight's path. "
                    f"They are like {next(iter(self._kerasish_index)).path!r}."
                )

    def _decay(self, variables: Sequence[Variable], rate: float) -> None:
        for by_adam, decay in (False, self.weight_decay), (True, self.adam_weight_decay):
            chosen = [v for v in variables if self._goes_to_adam(v) == by_adam]
            self._shrink(chosen, rate, decay)

    def _joining(self, variable: Variable) -> Joining:
        if self._goes_to_adam(variable):
            return "end to end"
        methods = self.lr_adjust, self.zeropower_via_newtonschulz5
        are_own = [getattr(method, "__func__", None) for method in methods] == _TAKE_STACKS
        return "stacked" if are_own else "never"  # Another in their place gets one matrix.

    def _formula(
        self, parts: Parts, weight: Tensor, gradient: Tensor, rate: float, *slots: Tensor
    ) -> NewValues:
        formula: Any = self._adam if len(slots) == 2 else self._muon
        return formula(weight, gradient, rate, *slots)

    def _adam(
        self, weight: Tensor, gradient: Tensor, rate: float, mean: Tensor, velocity: Tensor
    ) -> NewValues:
        mean = blend(mean, gradient, self.adam_beta_1)
        velocity = blend(velocity, gradient * gradient, self.adam_beta_2)
        unbias = self._for_this_update(partial(bias_correction, self.adam_beta_1, self.adam_beta_2))
        step = mean / (ops.sqrt(velocity) + self.epsilon)
        return weight - rate * self.adam_lr_ratio * unbias * step, mean, velocity

    def _muon(self, weight: Tensor, gradient: Tensor, rate: float, total: Tensor) -> NewValues:
        total = total * self.momentum + gradient
        step = gradient + self.momentum * total if self.nesterov else total
        call = operator.call if is_built_in(type(self)) else call_user_code
        step = call(self.zeropower_via_newtonschulz5, step, self.ns_steps)
        return weight - call(self.lr_adjust, rate * step), total

    def lr_adjust(self, x: Tensor) -> Tensor:
        """An orthogonal step, scaled to a root mean square of `rms_rate` times the rate."""
        return x if self.rms_rate is None else x * (self.rms_rate * math.sqrt(max(x.shape[-2:])))

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        """The matrix with its singular values brought near 1."""
        if x.shape[-2] > x.shape[-1]:  # The products are smaller the other way round.
            return _transposed(self._orthogonalized(_transposed(x), steps))
        return self._orthogonalized(x, steps)

    def _orthogonalized(self, matrix: Tensor, steps: int) -> Tensor:
        root = math.sqrt(math.prod(matrix.shape[-2:]) or 1)  # The norm itself may overflow.
        matrix = matrix / (root_mean_square(matrix, (-2, -1)) + 1e-7 / root) / root
        for _ in range(steps):
            gram = matrix @ _transposed(matrix)
            matrix = (
                self.muon_a * matrix + (self.muon_b * gram + self.muon_c * gram @ gram) @ matrix
            )
        return matrix


_TAKE_STACKS = [Muon.lr_adjust, Muon.zeropower_via_newtonschulz5]
