"""Penalties on weights or outputs, which are added to the loss."""

from kerasish import ops
from kerasish.base import checks, registry
from kerasish.base.configurable import Configurable
from kerasish.base.types import Tensor
from kerasish.graph.boundary import at_boundary
from kerasish.graph.symbol import is_symbol

__all__ = [
    "L1", "L1L2", "L2", "OrthogonalRegularizer", "Regularizer", "deserialize", "get", "l1", "l1_l2",
    "l2", "orthogonal_regularizer", "serialize",
]  # fmt: skip

_family = registry.Family("regularizer", "keras.regularizers")
get, deserialize = _family.get, _family.deserialize
serialize = registry.renaming(registry.serialize, "regularizer")


class Regularizer(Configurable, built_in=True):
    """Maps a weight or an output to a penalty, which `fit` adds to the loss.

    A subclass defines `__call__(x)`, which returns a scalar. Give it to a layer, as in
    `Dense(8, kernel_regularizer=...)`.

    >>> class Largest(kerasish.regularizers.Regularizer):
    ...     def __call__(self, x):
    ...         return ops.max(ops.abs(x))
    >>> float(Largest()([1.0, -3.0]))
    3.0
    """

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(x).")


@_family.register
class L1L2(Regularizer, built_in=True):
    """`l1 * sum(abs(x)) + l2 * sum(x ** 2)`. The name "l1_l2" stands for both factors at 0.01.

    Args:
        l1: The factor on the sum of magnitudes.
        l2: The factor on the sum of squares.

    >>> float(kerasish.regularizers.L1L2(l1=1.0, l2=0.5)([1.0, -3.0]))
    9.0
    """

    def __init__(self, l1: float | None = 0.0, l2: float | None = 0.0) -> None:
        self.l1, self.l2 = checks.number(self, "l1", l1 or 0), checks.number(self, "l2", l2 or 0)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.l1:
            return self.l2 * ops.sum(ops.square(x))
        penalty = self.l1 * ops.sum(ops.abs(x))
        return penalty + self.l2 * ops.sum(ops.square(x)) if self.l2 else penalty


@_family.register
class L1(L1L2, built_in=True):
    """`l1 * sum(abs(x))`, which drives many weights to about 0.

    >>> float(kerasish.regularizers.L1(0.5)([1.0, -3.0]))
    2.0
    """

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


@_family.register
class L2(L1L2, built_in=True):
    """`l2 * sum(x ** 2)`, which keeps all weights small. The sum is not halved.

    >>> float(kerasish.regularizers.L2(0.5)([1.0, -3.0]))
    5.0
    """

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


@_family.register
class OrthogonalRegularizer(Regularizer, built_in=True):
    """Penalises the mean magnitude of the cosines between a matrix's rows, or its columns.

    Args:
        factor: The penalty when all of them are parallel.
        mode: "rows" or "columns".

    >>> penalty = kerasish.regularizers.OrthogonalRegularizer(factor=1.0)
    >>> float(penalty(np.eye(2))), round(float(penalty(np.ones((2, 2)))), 3)
    (0.0, 1.0)
    """

    def __init__(self, factor: float = 0.01, mode: str = "rows") -> None:
        self.factor = checks.number(self, "factor", factor)
        self.mode = checks.choice(self, "mode", mode, ("rows", "columns"))

    def __call__(self, x: Tensor) -> Tensor:
        # In a trace, only the library may ask about sizes.
        return self._penalty(x) if is_symbol(x) else at_boundary(self._penalty, x)

    def _penalty(self, x: Tensor) -> Tensor:
        if len(x.shape) != 2:
            raise checks.refuse(self, "shape", tuple(x.shape), "a matrix")
        unit = ops.normalize(ops.transpose(x) if self.mode == "columns" else x)
        count = unit.shape[0]
        cosines = ops.matmul(unit, ops.transpose(unit)) * (
            1 - ops.eye(count, dtype=ops.dtype(unit))
        )
        return self.factor * ops.sum(ops.abs(cosines)) / max(count * (count - 1), 1)


l1, l2, l1_l2, orthogonal_regularizer = L1, L2, L1L2, OrthogonalRegularizer
# By name there is no way to give factors, and the class's default of 0 would do nothing.
_family.alias(L1L2(0.01, 0.01), "l1_l2", "l1l2")
