"""The base of metrics that keep sums over samples, for all outputs or for each column."""

from typing import Any, ClassVar

from kerasish import ops
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.losses.alignment import dense_pair
from kerasish.metrics.means import weights_and_mask
from kerasish.metrics.metric import Metric


def as_rows(x: Tensor) -> Tensor:
    """A matrix with the last axis as columns. A vector is one column."""
    return ops.reshape(x, (-1, x.shape[-1] if x.ndim > 1 else 1))


class TotalsMetric(Metric, built_in=True):
    """Keeps a variable on each attribute in `_totals`. Their last axis is the outputs' columns."""

    _totals: ClassVar[tuple[str, ...]]
    _kerasish_additive = True

    def _start_totals(self, shape: tuple[int, ...], final: bool) -> None:
        """Unless the shape is `final`, it only lets `result` work before the first batch."""
        self._totals_shape = shape if final else None
        for name in self._totals:
            setattr(self, name, self._add_total(name, shape))

    def _add_to_totals(self, *amounts: Tensor) -> None:
        shape = tuple(amounts[0].shape)
        if self._totals_shape is None:
            self._start_totals(shape, final=True)
        elif shape != self._totals_shape:
            raise ValueError(
                f"{describe(self)}: got outputs with {shape[-1]} columns, expected "
                f"{self._totals_shape[-1]}. Use a metric of its own for outputs of another width."
            )
        for name, amount in zip(self._totals, amounts, strict=True):
            getattr(self, name).assign_add(amount)

    def _read_totals(self) -> list[Tensor]:
        return [getattr(self, name).storage for name in self._totals]

    def _weighed(
        self, y_true: Any, y_pred: Any, sample_weight: Any, fix: str = ""
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Targets, outputs and float64 weights of one shape. What weighs nothing is set to 0."""
        truth, outputs = dense_pair(self, y_true, y_pred, fix)
        weights = weights_and_mask(self, outputs, sample_weight, y_pred)
        if weights is None:
            return truth, outputs, ops.ones_like(outputs, "float64")
        return ops.where(weights != 0, truth, 0), ops.where(weights != 0, outputs, 0), weights
