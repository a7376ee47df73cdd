"""Metrics made of the counts of true and false positives and negatives."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.types import Config, DType, Tensor
from kerasish.metrics.metric import family, updates_state
from kerasish.metrics.totals import TotalsMetric, as_rows
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.variable import Variable

ONE_HOT_FIX = "Give one-hot targets, or use one output unit for two classes."
Thresholds = float | Sequence[float] | None


def share(part: Any, rest: Any) -> Tensor:
    """`part` as a share of both, or 0 if there is nothing."""
    return ops.divide_no_nan(part, ops.add(part, rest))


def _counts(truth: Tensor, scores: Tensor, weights: Tensor, cuts: list[float]) -> list[Tensor]:
    """The weights of true and false positives, then negatives, as `(cuts, columns)` matrices.

    Each score goes into one bin between the cuts, so many cuts cost little more than one.
    """
    columns, dtype = scores.shape[1], dtypes.promote(ops.dtype(scores), "float32")
    ordered = sorted(cuts)
    bins = ops.searchsorted(as_tensor(ordered, dtype), ops.cast(scores, dtype))
    places = (bins * 2 + ops.cast(truth != 0, "int32")) * columns + ops.arange(columns)
    sums = ops.segment_sum(ops.ravel(weights), ops.ravel(places), (len(cuts) + 1) * 2 * columns)
    running = ops.cumsum(ops.reshape(sums, (-1, 2, columns)), 0)
    below = (
        running[:-1] if ordered == cuts else ops.take(running, np.searchsorted(ordered, cuts), 0)
    )
    above = running[-1] - below
    return [above[:, 1], above[:, 0], below[:, 0], below[:, 1]]


class ConfusionMetric(TotalsMetric, built_in=True):
    """Counts, at each of `_cuts`, how outputs above it agree with targets that are not 0.

    Args:
        class_id: Count only this position of the last axis.
        num_thresholds: How many thresholds are tried, evenly spaced from 0 to 1.
    """

    _totals = ("true_positives", "false_positives", "true_negatives", "false_negatives")
    true_positives: Variable
    false_positives: Variable
    true_negatives: Variable
    false_negatives: Variable
    _cuts: list[float]
    _given_cuts: Any = None
    class_id: int | None = None
    _by_column = False

    @property
    def thresholds(self) -> list[float]:
        """The threshold of each row of `true_positives` and its kin."""
        return list(self._cuts)

    def get_config(self) -> Config:
        config = super().get_config()
        # As in Keras, the attribute is not the argument: it has the defaults filled in.
        return config | {"thresholds": self._given_cuts} if "thresholds" in config else config

    def _checked_cuts(self, thresholds: Any) -> list[float]:
        listed = as_array(thresholds).ravel().tolist()
        return [checks.number(self, "thresholds", cut, most=1.0) for cut in listed]

    def _set_class_id(self, class_id: int | None) -> None:
        self.class_id = None if class_id is None else checks.integer(self, "class_id", class_id, 0)

    def _prepared(self, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and the weights to count."""
        return scores, weights

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth, scores, weights = self._weighed(y_true, y_pred, sample_weight, ONE_HOT_FIX)
        parts = [truth, *self._prepared(scores, weights)]
        if self.class_id is not None:
            if scores.ndim < 2 or self.class_id >= scores.shape[-1]:
                expected = f"a position in the last axis of outputs of shape {tuple(scores.shape)}"
                raise checks.refuse(self, "class_id", self.class_id, expected)
            parts = [x[..., self.class_id] for x in parts]
        truth, scores, weights = (
            as_rows(x) if self._by_column else ops.reshape(x, (-1, 1)) for x in parts
        )
        counts = _counts(truth, scores, weights, self._cuts)
        self._add_to_totals(*(x if self._by_column else x[:, 0] for x in counts))


class _AtThresholds(ConfusionMetric, built_in=True):
    """Gives a number for one threshold, and a vector for several.

    Args:
        thresholds: An output above it is positive. One number from 0 to 1, by default 0.5, or a
            list, which gives a result for each.
    """

    def __init__(
        self, thresholds: Thresholds = None, name: str | None = None, dtype: DType = None
    ) -> None:
        super().__init__(dtype, name)
        self._cuts = self._checked_cuts(0.5 if thresholds is None else thresholds)
        self._given_cuts = None if thresholds is None else as_array(thresholds).tolist()
        self._start_totals((len(self._cuts),), final=True)

    def _as_result(self, values: Any) -> Tensor:
        values = ops.cast(values, self.dtype)
        return values[0] if len(self._cuts) == 1 else values


class _Count(_AtThresholds, built_in=True):
    _counted: ClassVar[str]

    def result(self) -> Tensor:
        return self._as_result(getattr(self, self._counted))


@family.register
class TruePositives(_Count, built_in=True):
    """The number of outputs above each threshold, by default 0.5, whose target is not 0.

    >>> kerasish.metrics.TruePositives([0.5, 0.8])([1, 1, 0], [0.9, 0.6, 0.7]).tolist()
    [2.0, 1.0]
    """

    _counted = "true_positives"


@family.register
class FalsePositives(_Count, built_in=True):
    """The number of outputs above each threshold, by default 0.5, whose target is 0.

    >>> float(kerasish.metrics.FalsePositives()([1, 0, 0], [0.9, 0.6, 0.1]))
    1.0
    """

    _counted = "false_positives"


@family.register
class TrueNegatives(_Count, built_in=True):
    """The number of outputs not above each threshold, by default 0.5, whose target is 0.

    >>> float(kerasish.metrics.TrueNegatives()([1, 0, 0], [0.2, 0.3, 0.1]))
    2.0
    """

    _counted = "true_negatives"


@family.register
class FalseNegatives(_Count, built_in=True):
    """The number of outputs not above each threshold, by default 0.5, whose target is not 0.

    >>> float(kerasish.metrics.FalseNegatives()([1, 1, 0], [0.9, 0.3, 0.1]))
    1.0
    """

    _counted = "false_negatives"


class _ShareOfHits(_AtThresholds, built_in=True):
    """What precision and recall share.

    Args:
        thresholds: An output above it is positive. One number from 0 to 1, or a list, which gives
            a result for each. By default 0.5, or none with `top_k`.
        top_k: Only a sample's `top_k` largest outputs can be positive.
    """

    def __init__(
        self,
        thresholds: Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(thresholds, name, dtype)
        self._set_class_id(class_id)
        self.top_k = None if top_k is None else checks.integer(self, "top_k", top_k)
        if top_k is not None and thresholds is None:
            self._cuts = [float("-inf")]

    def _prepared(self, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        if self.top_k is None:
            return scores, weights
        if scores.ndim < 2:
            self._kerasish_additive = False  # The top of a vector is that of its batch.
        ranks = ops.argsort(ops.argsort(-scores))
        return ops.where(ranks < self.top_k, scores, float("-inf")), weights


@family.register
class Precision(_ShareOfHits, built_in=True):
    """Of the outputs that are positive, the share whose target is not 0. With none, it is 0.

    Shapes: targets and outputs have one shape, so targets of several classes are one-hot.

    >>> float(kerasish.metrics.Precision()([1, 0, 1, 1], [0.9, 0.8, 0.3, 0.2]))
    0.5
    """

    def result(self) -> Tensor:
        return self._as_result(share(self.true_positives, self.false_positives))


@family.register
class Recall(_ShareOfHits, built_in=True):
    """Of the targets that are not 0, the share whose output is positive. With none, it is 0.

    Shapes: targets and outputs have one shape, so targets of several classes are one-hot.

    >>> float(kerasish.metrics.Recall()([1, 1, 1, 1], [0.9, 0.8, 0.7, 0.2]))
    0.75
    """

    def result(self) -> Tensor:
        return self._as_result(share(self.true_positives, self.false_negatives))
