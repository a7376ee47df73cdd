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
    """Maps a weight to the value that it is to have after each update.

    A subclass defines `__call__(w)`. Give it to a layer, as in `Dense(8, kernel_constraint=...)`.

    >>> class AtMostOne(kerasish.constraints.Constraint):
    ...     def __call__(self, w):
    ...         return ops.minimum(w, 1.0)
    >>> AtMostOne()([0.5, 3.0]).tolist()
    [0.5, 1.0]
    """

    def __call__(self, w: Tensor) -> Tensor:
        if type(self) is not Constraint and type(self).__call__ is Constraint.__call__:
            raise NotImplementedError(f"{type(self).__name__} must define __call__(w).")
        return w


@_family.register
class NonNeg(Constraint, built_in=True):
    """Sets negative weights to 0.

    >>> kerasish.constraints.NonNeg()([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """

    def __call__(self, w: Tensor) -> Tensor:
        return ops.relu(w)


@_family.register
class MinMaxNorm(Constraint, built_in=True):
    """Rescales weights so that each Euclidean norm along `axis` lies between two bounds.

    Args:
        min_value: The smallest norm.
        max_value: The largest norm.
        rate: The share of the way to the bounds that one update goes, from 0 to 1.
        axis: The axis or axes that a norm is taken over, or None for all. For a `Dense` kernel,
            0 gives a norm for each unit; for a `Conv2D` kernel, `[0, 1, 2]` one for each filter.

    >>> print(ops.convert_to_numpy(kerasish.constraints.MinMaxNorm(10, 20)([3.0, 4.0])))
    [6. 8.]
    """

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
    """Shrinks the weights whose Euclidean norm along `axis` is above `max_value` to that norm.

    >>> print(ops.convert_to_numpy(kerasish.constraints.MaxNorm(2.5)([3.0, 4.0])))
    [1.5 2. ]
    """

    def __init__(self, max_value: float = 2, axis: Axes = 0) -> None:
        super().__init__(0.0, max_value, axis=axis)


@_family.register
class UnitNorm(MinMaxNorm, built_in=True):
    """Rescales weights so that each Euclidean norm along `axis` is 1.

    >>> print(ops.convert_to_numpy(kerasish.constraints.UnitNorm()([3.0, 4.0])))
    [0.6 0.8]
    """

    def __init__(self, axis: Axes = 0) -> None:
        super().__init__(1.0, 1.0, axis=axis)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
maxnorm, nonneg, unitnorm = MaxNorm, NonNeg, UnitNorm
_family.alias(MaxNorm, "maxnorm")
_family.alias(NonNeg, "nonneg")
_family.alias(UnitNorm, "unitnorm")
