"""Measures of real-valued outputs that are not losses."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.errors import describe, warn
from kerasish.base.settings import epsilon
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair
from kerasish.losses.regression import cosine
from kerasish.metrics.means import FunctionMetric
from kerasish.metrics.metric import family, updates_state
from kerasish.metrics.totals import TotalsMetric, as_rows
from kerasish.ops.arguments import checked_axes


def _squared_errors(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = dense_pair("root_mean_squared_error", y_true, y_pred)
    return ops.square(y_pred - y_true)


@family.register
class RootMeanSquaredError(FunctionMetric, built_in=True):
    """The root of the mean squared error over all batches, not the mean of the batches' roots.

    >>> float(kerasish.metrics.RootMeanSquaredError()([0.0, 0.0], [1.0, 7.0]))
    5.0
    """

    _function = _squared_errors

    def result(self) -> Tensor:
        return ops.cast(ops.sqrt(self._mean()), self.dtype)


@family.register
class R2Score(TotalsMetric, built_in=True):
    """One minus the squared error as a share of the targets' variance.

    Args:
        class_aggregation: How the columns' scores are joined: "uniform_average",
            "variance_weighted_average", or None for a score for each.
        num_regressors: Above 0, gives the score adjusted for this many input features.

    >>> float(kerasish.metrics.R2Score()([[1.0], [2.0], [3.0]], [[1.0], [2.0], [4.0]]))
    0.5
    """

    _totals = ("count", "sum", "squared_sum", "total_mse")

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(dtype, name)
        ways = "uniform_average", "variance_weighted_average", None
        self.class_aggregation = checks.choice(self, "class_aggregation", class_aggregation, ways)
        self.num_regressors = checks.integer(self, "num_regressors", num_regressors, 0)
        self.num_samples = self._add_total("num_samples")
        self._start_totals((1,), final=False)

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        parts = self._weighed(y_true, y_pred, sample_weight)
        truth, outputs, weights = (ops.cast(as_rows(x), "float64") for x in parts)
        terms = 1, truth, ops.square(truth), ops.square(outputs - truth)
        self._add_to_totals(*(ops.sum(weights * term, 0) for term in terms))
        self.num_samples.assign_add(ops.sum(ops.any(weights != 0, 1)))

    def _adjusted(self, scores: Tensor) -> Tensor:
        freedom = float(self.num_samples) - 1
        if freedom > self.num_regressors:
            return 1 - (1 - scores) * (freedom / (freedom - self.num_regressors))
        warn(
            f"{describe(self)}: num_regressors={self.num_regressors} needs at least "
            f"{self.num_regressors + 2} samples. Until then the score is not adjusted."
        )
        return scores

    def result(self) -> Tensor:
        count, total, squares, errors = self._read_totals()
        spread = squares - ops.divide_no_nan(total * total, count)
        spread = ops.where(spread <= 1e-14 * squares, 0, spread)  # Less is only rounding.
        # For a constant target, the score is 1 if it was met exactly and 0 if not.
        met = (errors == 0) & (count > 0)
        scores = ops.where(spread == 0, met, 1 - ops.divide_no_nan(errors, spread))
        if self.class_aggregation == "variance_weighted_average" and ops.any(spread > 0):
            scores = ops.sum(scores * spread) / ops.sum(spread)
        elif self.class_aggregation:
            scores = ops.mean(scores)
        adjusts = self.num_regressors and self.num_samples
        return ops.cast(self._adjusted(scores) if adjusts else scores, self.dtype)


def _moments(owner: str, y_true: Any, y_pred: Any, axis: int) -> tuple[Tensor, ...]:
    """The covariance, the two variances, and the difference of the means."""
    y_true, y_pred = dense_pair(owner, y_true, y_pred)
    if y_pred.shape[axis] == 1 and axis % y_pred.ndim:
        raise ValueError(
            f"{owner}: got outputs of shape {tuple(y_pred.shape)}, with nothing to correlate along "
            f"axis={axis}. To correlate across each batch, pass axis=0."
        )
    a, b = (y - ops.mean(y, axis, keepdims=True) for y in (y_true, y_pred))
    return tuple(ops.mean(x, axis) for x in (a * b, a * a, b * b, y_true - y_pred))


@family.register
@op
def pearson_correlation(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """The linear correlation along `axis`. NaN where the targets or the outputs are constant."""
    joint, first, second, _ = _moments("pearson_correlation", y_true, y_pred, axis)
    return ops.divide(joint, ops.sqrt(first) * ops.sqrt(second))


@family.register
@op
def concordance_correlation(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Lin's coefficient, which unlike Pearson's also falls when means or scales differ."""
    joint, first, second, offset = _moments("concordance_correlation", y_true, y_pred, axis)
    return ops.divide(2 * joint, first + second + offset * offset + epsilon())


class _AlongAxis(FunctionMetric, built_in=True):
    """The mean of a measure of two vectors.

    Args:
        axis: The axis along which the vectors lie. 0 compares across each batch.
    """

    _options = ("axis",)
    _elementwise = False

    def __init__(self, name: str | None = None, dtype: DType = None, axis: int = -1) -> None:
        super().__init__(name, dtype)
        self.axis = checked_axes(self, axis)
        self._kerasish_additive = axis == -1  # Another might be the batch's.


@family.register
class CosineSimilarity(_AlongAxis, built_in=True):
    """The mean cosine of the angle between target and output. Unlike the loss, 1 is best.

    >>> float(kerasish.metrics.CosineSimilarity()([[1.0, 0.0]], [[4.0, 0.0]]))
    1.0
    """

    _function = cosine


@family.register
class PearsonCorrelation(_AlongAxis, built_in=True):
    """The mean over samples of the linear correlation along `axis`, from -1 to 1.

    >>> round(float(kerasish.metrics.PearsonCorrelation()([[1, 2, 3]], [[11.0, 12.0, 13.0]])), 3)
    1.0
    """

    _function = pearson_correlation


@family.register
class ConcordanceCorrelation(_AlongAxis, built_in=True):
    """The mean over samples of Lin's concordance along `axis`.

    Unlike Pearson's correlation, it also falls when means or scales differ.

    >>> round(float(kerasish.metrics.ConcordanceCorrelation()([[0, 2]], [[2.0, 4.0]])), 3)
    0.333
    """

    _function = concordance_correlation
