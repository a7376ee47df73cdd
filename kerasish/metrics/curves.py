"""Metrics that sweep a threshold from 0 to 1: areas under curves, and points on them."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.settings import epsilon
from kerasish.base.types import DType, Tensor
from kerasish.metrics.confusion import ConfusionMetric, share
from kerasish.metrics.metric import family
from kerasish.ops.crossentropy import check_probabilities
from kerasish.tensors.convert import as_array, as_tensor


class _Sweep(ConfusionMetric, built_in=True):
    _range_fix = "End the model with a sigmoid."

    def _prepared(self, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        check_probabilities(describe(self), scores, self._range_fix)
        return ops.clip(scores, 0.0, 1.0), weights

    def _curve(self, rate: str) -> Tensor:
        """A rate at each threshold."""
        if rate == "specificity":
            return share(self.true_negatives, self.false_positives)
        misses = self.false_positives if rate == "precision" else self.false_negatives
        return share(self.true_positives, misses)


@family.register
class AUC(_Sweep, built_in=True):
    """The area under the ROC or the precision-recall curve, from counts at fixed thresholds.

    It is exact if a threshold lies between any two outputs that differ. For outputs that crowd
    near 0 or 1, give more thresholds.

    Args:
        num_thresholds: How many thresholds, evenly spaced from 0 to 1.
        curve: "ROC", "PR" for precision and recall, or "PRGAIN" for their gains.
        summation_method: "interpolation", or "minoring" and "majoring" for bounds.
        thresholds: A list that replaces the evenly spaced ones.
        multi_label: Average the areas of the columns, instead of pooling the columns.
        num_labels: With `multi_label`, the number of columns. By default that of the first batch.
        label_weights: A weight for each column.
        from_logits: Apply a sigmoid to the outputs first.

    >>> float(kerasish.metrics.AUC()([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
    0.75
    """

    _range_fix = "End the model with a sigmoid, or pass from_logits=True."

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: DType = None,
        thresholds: Sequence[float] | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Sequence[float] | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(dtype, name)
        self.curve = checks.choice(self, "curve", curve, ("roc", "pr", "prgain")).upper()
        self.summation_method = checks.choice(
            self, "summation_method", summation_method, ("interpolation", "minoring", "majoring")
        )
        if thresholds is not None:
            inner = self._given_cuts = sorted(self._checked_cuts(thresholds))
        else:
            count = checks.integer(self, "num_thresholds", num_thresholds, 2)
            inner = np.linspace(0, 1, count)[1:-1].tolist()
        self._cuts = [-epsilon(), *inner, 1 + epsilon()]
        self.num_thresholds, self.from_logits = len(self._cuts), from_logits
        self.multi_label = self._by_column = multi_label
        if num_labels is not None and not multi_label:
            raise checks.refuse(self, "num_labels", num_labels, "None without multi_label=True")
        columns = 1 if num_labels is None else checks.integer(self, "num_labels", num_labels)
        shape = (self.num_thresholds, columns) if multi_label else (self.num_thresholds,)
        self._start_totals(shape, final=num_labels is not None or not multi_label)
        self.label_weights = None
        if label_weights is not None:
            listed = as_array(label_weights).ravel().tolist()
            self.label_weights = [checks.number(self, "label_weights", w) for w in listed]

    def _prepared(self, scores: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        if self.label_weights is not None:
            columns = scores.shape[-1] if scores.ndim > 1 else 1
            if len(self.label_weights) != columns:
                expected = f"a weight for each of the outputs' {columns} columns"
                raise checks.refuse(self, "label_weights", self.label_weights, expected)
            if not self.multi_label:
                weights = weights * as_tensor(self.label_weights, "float64")
        return super()._prepared(ops.sigmoid(scores) if self.from_logits else scores, weights)

    def _points(self) -> tuple[Tensor, Tensor]:
        """The curve's x and y at each threshold. x falls as the threshold rises."""
        hits, false_alarms, rejections, misses = self._read_totals()
        if self.curve == "ROC":
            return share(false_alarms, rejections), self._curve("recall")
        if self.curve == "PR":
            return self._curve("recall"), self._curve("precision")
        # Flach and Kull's gains, which are 0 for calling everything positive.
        odds = ops.divide_no_nan(hits + misses, false_alarms + rejections)
        recall, precision = (1 - odds * ops.divide_no_nan(x, hits) for x in (misses, false_alarms))
        return ops.where(hits > 0, ops.relu(recall), 0), precision

    def _interpolated_pr_strips(self) -> Tensor:
        """Between thresholds, the counts are taken to be linear, and precision is not."""
        hits, false_alarms, _, misses = self._read_totals()
        called = hits + false_alarms
        lost = hits[:-1] - hits[1:]
        slope = ops.divide_no_nan(lost, called[:-1] - called[1:])
        ratio = ops.divide_no_nan(called[:-1], called[1:])
        bend = (hits[1:] - slope * called[1:]) * ops.log(ops.where(ratio > 0, ratio, 1))
        return ops.divide_no_nan(slope * (lost + bend), hits[1:] + misses[1:])

    def _strips(self) -> Tensor:
        """The area between each threshold and the next."""
        method = self.summation_method
        if self.curve == "PR" and method == "interpolation":
            return self._interpolated_pr_strips()
        x, y = self._points()
        if method == "interpolation":
            return (x[:-1] - x[1:]) * (y[:-1] + y[1:]) / 2
        bound = ops.minimum if method == "minoring" else ops.maximum
        return (x[:-1] - x[1:]) * bound(y[:-1], y[1:])

    def result(self) -> Tensor:
        areas = ops.sum(self._strips(), 0)
        weights = as_tensor(self.label_weights or [1], "float64")
        weighted = ops.divide_no_nan(ops.mean(areas * weights), ops.mean(weights))
        return ops.cast(weighted, self.dtype)


class _BestAtLeast(_Sweep, built_in=True):
    """The best `_reported` rate at any threshold where the `_required` rate is high enough."""

    _reported: ClassVar[str]
    _required: ClassVar[str]

    def __init__(
        self,
        least: float,
        num_thresholds: int,
        class_id: int | None,
        name: str | None,
        dtype: DType,
    ) -> None:
        super().__init__(dtype, name)
        setattr(self, self._required, checks.number(self, self._required, least, most=1.0))
        self._set_class_id(class_id)
        count = self.num_thresholds = checks.integer(self, "num_thresholds", num_thresholds)
        self._cuts = np.linspace(0, 1, count).tolist() if count > 1 else [0.5]
        self._start_totals((count,), final=True)

    def result(self) -> Tensor:
        allowed = self._curve(self._required) >= getattr(self, self._required)
        return ops.cast(ops.max(ops.where(allowed, self._curve(self._reported), 0)), self.dtype)


@family.register
class PrecisionAtRecall(_BestAtLeast, built_in=True):
    """The best precision at any threshold that gives at least this recall.

    Args:
        recall: The least share of the positive targets that must be found.

    >>> float(kerasish.metrics.PrecisionAtRecall(1.0)([1, 0, 0, 1], [0.2, 0.4, 0.6, 0.9]))
    0.5
    """

    _reported, _required = "precision", "recall"

    def __init__(
        self,
        recall: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(recall, num_thresholds, class_id, name, dtype)


@family.register
class RecallAtPrecision(_BestAtLeast, built_in=True):
    """The best recall at any threshold that gives at least this precision.

    Args:
        precision: The least share of the positive outputs that must be right.

    >>> float(kerasish.metrics.RecallAtPrecision(0.9)([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
    0.5
    """

    _reported, _required = "recall", "precision"

    def __init__(
        self,
        precision: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(precision, num_thresholds, class_id, name, dtype)


@family.register
class SensitivityAtSpecificity(_BestAtLeast, built_in=True):
    """The best sensitivity, or recall, at any threshold that gives at least this specificity.

    Args:
        specificity: The least share of the negative targets that must be called negative.

    >>> float(kerasish.metrics.SensitivityAtSpecificity(0.5)([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
    1.0
    """

    _reported, _required = "sensitivity", "specificity"

    def __init__(
        self,
        specificity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(specificity, num_thresholds, class_id, name, dtype)


@family.register
class SpecificityAtSensitivity(_BestAtLeast, built_in=True):
    """The best share of negative targets called negative, at any threshold with this sensitivity.

    Args:
        sensitivity: The least share of the positive targets that must be found.

    >>> float(kerasish.metrics.SpecificityAtSensitivity(1.0)([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
    0.5
    """

    _reported, _required = "specificity", "sensitivity"

    def __init__(
        self,
        sensitivity: float,
        num_thresholds: int = 200,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(sensitivity, num_thresholds, class_id, name, dtype)
