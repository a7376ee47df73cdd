"""Projections that an optimizer applies to a weight after each update."""

from kerasish import ops
from kerasish.base import checks, nest, registry
from kerasish.base.configurable import Configurable
from kerasish.base.settings import epsilon
from kerasish.base.types import Axes, Tensor

__all__ = [
    "Constraint", "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm", "deserialize", "get", "max_norm",
    "min_max_norm", "non_neg", "serialize", "unit_norm",
]  # fmt: skip

_family = registry.Family("constraint", "keras.constraints")
get, deserialize = _family.get, _family.deserialize
serialize = registry.renaming(registry.serialize, "constraint")


class Constraint(Configurable, built_in=True):
    """Subclasses define `__call__(w)`, which returns the weight's new value."""

    def __call__(self, w: Tensor) -> Tensor:
        if type(self) is not Constraint and type(self).__call__ is Constraint.__call__:
            raise NotImplementedError(f"{type(self).__name__} must define __call__(w).")
        return w


@_family.register
class NonNeg(Constraint, built_in=True):
    def __call__(self, w: Tensor) -> Tensor:
        return ops.relu(w)


@_family.register
class MinMaxNorm(Constraint, built_in=True):
    """Moves each norm along `axis` into the bounds, or the fraction `rate` of the way there."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: Axes = 0
    ) -> None:
        self.min_value = checks.number(self, "min_value", min_value)
        self.max_value = checks.number(self, "max_value", max_value, least=self.min_value)
        self.rate, self.axis = checks.number(self, "rate", rate, most=1.0), axis
        if axis is not None and not all(map(checks.is_int, nest.flatten(axis))):
            raise checks.refuse(self, "axis", axis, "an int, a list of ints or None")

    def __call__(self, w: Tensor) -> Tensor:
        norms = ops.sqrt(ops.sum(ops.square(w), self.axis, keepdims=True))
        bounded = ops.clip(norms, self.min_value, self.max_value)
        return ops.multiply(
            w, (self.rate * bounded + (1 - self.rate) * norms) / (norms + epsilon())
        )


@_family.register
class MaxNorm(MinMaxNorm, built_in=True):
    def __init__(self, max_value: float = 2, axis: Axes = 0) -> None:
        super().__init__(0.0, max_value, axis=axis)


@_family.register
class UnitNorm(MinMaxNorm, built_in=True):
    def __init__(self, axis: Axes = 0) -> None:
        super().__init__(1.0, 1.0, axis=axis)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
maxnorm, nonneg, unitnorm = MaxNorm, NonNeg, UnitNorm
_family.alias(MaxNorm, "maxnorm")
_family.alias(NonNeg, "nonneg")
_family.alias(UnitNorm, "unitnorm")
