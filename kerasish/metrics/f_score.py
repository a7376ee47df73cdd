"""Harmonic means of precision and recall."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import DType, Tensor
from kerasish.metrics.confusion import ONE_HOT_FIX, share
from kerasish.metrics.metric import family, updates_state
from kerasish.metrics.totals import TotalsMetric, as_rows


@family.register
class FBetaScore(TotalsMetric, built_in=True):
    """The harmonic mean of precision and recall, for one-hot or multi-hot targets.

    Args:
        average: None gives a score for each class. "micro" pools the classes' counts, "macro"
            averages their scores, and "weighted" does so by their numbers of targets.
        beta: Recall counts `beta ** 2` times as much as precision.
        threshold: An output above it is positive. With None, each sample's largest is.

    >>> metric = kerasish.metrics.FBetaScore("micro", beta=2.0, threshold=0.5)
    >>> round(float(metric([[1], [0]], [[0.9], [0.8]])), 3)  # Precision 0.5 and recall 1.
    0.833
    """

    _totals = ("true_positives", "false_positives", "false_negatives")

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = "fbeta_score",
        dtype: DType = None,
    ) -> None:
        super().__init__(dtype, name)
        self.average = checks.choice(self, "average", average, (None, "micro", "macro", "weighted"))
        self.beta = checks.number(self, "beta", beta)
        self.threshold = (
            None if threshold is None else checks.number(self, "threshold", threshold, most=1.0)
        )
        self._start_totals((1,), final=False)

    def _positives(self, scores: Tensor) -> Tensor:
        if self.threshold is not None:
            return scores > self.threshold
        if scores.shape[1] == 1:
            raise ValueError(
                f"{describe(self)}: without a threshold, each sample's largest output is positive, "
                "and there is only one. Pass threshold=0.5."
            )
        # A row of zeros names no class.
        return (scores >= ops.max(scores, 1, keepdims=True)) & (ops.abs(scores) > 1e-9)

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        parts = self._weighed(y_true, y_pred, sample_weight, ONE_HOT_FIX)
        truth, scores, weights = map(as_rows, parts)
        called, truth = weights * self._positives(scores), ops.cast(truth, "float64")
        amounts = called * truth, called * (1 - truth), (weights - called) * truth
        self._add_to_totals(*(ops.sum(amount, 0) for amount in amounts))

    def result(self) -> Tensor:
        totals = self._read_totals()
        hits, false_alarms, misses = map(ops.sum, totals) if self.average == "micro" else totals
        scores = share((1 + self.beta**2) * hits, self.beta**2 * misses + false_alarms)
        if self.average == "weighted":
            scores = ops.divide_no_nan(ops.sum(scores * (hits + misses)), ops.sum(hits + misses))
        return ops.cast(ops.mean(scores) if self.average else scores, self.dtype)


@family.register
class F1Score(FBetaScore, built_in=True):
    """The harmonic mean of precision and recall, for one-hot or multi-hot targets.

    Shapes: targets and outputs are both `(batch, classes)`. One output needs a `threshold`.

    >>> kerasish.metrics.F1Score(threshold=0.5)([[1, 1], [0, 0]], [[0.9, 0.2], [0.1, 0.7]]).tolist()
    [1.0, 0.0]
    """

    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: DType = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)
