"""Losses for real-valued targets. Each function reduces the last axis."""

import math
from typing import Any, ClassVar

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, sizes
from kerasish.base.built_in import is_built_in
from kerasish.base.settings import epsilon
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair, last_axis_mean
from kerasish.losses.loss import FunctionLoss, family
from kerasish.ops.arguments import checked_axes
from kerasish.tensors.convert import as_tensor


@family.register
@op
def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of `(y_pred - y_true) ** 2` over the last axis.

    >>> kerasish.losses.mean_squared_error([[0, 0], [0, 0]], [[1.0, 3.0], [0.0, 2.0]]).tolist()
    [5.0, 2.0]
    """
    y_true, y_pred = dense_pair("mean_squared_error", y_true, y_pred)
    return last_axis_mean(ops.square(y_pred - y_true))


@family.register
@op
def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of `abs(y_pred - y_true)` over the last axis."""
    y_true, y_pred = dense_pair("mean_absolute_error", y_true, y_pred)
    return last_axis_mean(ops.abs(y_pred - y_true))


@family.register
@op
def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of `100 * abs(y_pred - y_true) / max(abs(y_true), epsilon)` over the last axis."""
    y_true, y_pred = dense_pair("mean_absolute_percentage_error", y_true, y_pred)
    sizes = ops.maximum(ops.abs(y_true), epsilon())
    return last_axis_mean(100 * ops.abs(y_pred - y_true) / sizes)


@family.register
@op
def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Tensor:
    """The mean squared error of `log(1 + y)` over the last axis. A negative `y` counts as 0."""
    pair = dense_pair("mean_squared_logarithmic_error", y_true, y_pred)
    y_true, y_pred = (ops.log1p(ops.maximum(y, epsilon())) for y in pair)
    return last_axis_mean(ops.square(y_pred - y_true))


@family.register
@op
def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a line beyond, averaged over the last axis."""
    y_true, y_pred = dense_pair("huber", y_true, y_pred)
    errors = ops.abs(y_pred - y_true)
    near = ops.clip(errors, None, delta)
    return last_axis_mean(near * (errors - near / 2))


@family.register
@op
def log_cosh(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of `log(cosh(y_pred - y_true))` over the last axis."""
    y_true, y_pred = dense_pair("log_cosh", y_true, y_pred)
    errors = ops.abs(y_pred - y_true)
    return last_axis_mean(errors + ops.softplus(-2 * errors) - math.log(2))  # cosh would overflow.


@family.register
@op
def poisson(y_true: Any, y_pred: Any) -> Tensor:
    """The mean of `y_pred - y_true * log(y_pred)` over the last axis, for counts as targets."""
    y_true, y_pred = dense_pair("poisson", y_true, y_pred)
    return last_axis_mean(y_pred - y_true * ops.log(y_pred + epsilon()))


@op
def cosine(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Of the angle between target and output, or 0 if either is all zeros."""
    y_true, y_pred = (
        y * ops.rsqrt(ops.maximum(ops.sum(y * y, axis, keepdims=True), epsilon() ** 2))
        for y in dense_pair("cosine_similarity", y_true, y_pred)
    )
    return ops.sum(y_true * y_pred, axis)


@family.register
@op
def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Minus the cosine of the angle between target and output along `axis`, so that -1 is best."""
    return ops.negative(cosine(y_true, y_pred, axis))


class _Regression(FunctionLoss, built_in=True):
    _kerasish_regresses = True


class _MeanPenalty(_Regression, built_in=True):
    """The mean of `_penalty(error)`, which takes three kernels when nothing is weighted."""

    _penalty: ClassVar[Any]

    def _kerasish_operands(self, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor] | None:
        if not is_built_in(type(self)):
            return None
        y_true, y_pred = dense_pair(self.name, y_true, as_tensor(y_pred, self.dtype))
        return None if not y_pred.ndim or sizes.is_empty(y_pred) else (y_pred, y_true)

    def _kerasish_mean(self, scores: Tensor, targets: Tensor) -> Tensor:
        penalties = type(self)._penalty(scores - targets)
        return kernels.reduce("mean", penalties, tuple(range(scores.ndim)), False)


@family.register
class MeanSquaredError(_MeanPenalty, built_in=True):
    """The mean of `(y_pred - y_true) ** 2`. A model that lowers it predicts the targets' mean.

    Shapes: targets and outputs are both `(batch, ..., values)`. The last axis is averaged.

    >>> loss = kerasish.losses.MeanSquaredError()
    >>> float(loss([[0.0], [0.0]], [[1.0], [3.0]]))
    5.0
    >>> float(loss([[0.0], [0.0]], [[1.0], [3.0]], sample_weight=[1.0, 0.0]))
    0.5
    """

    _function = mean_squared_error
    _penalty = ops.square
    _kerasish_slope = "squared"


@family.register
class MeanAbsoluteError(_MeanPenalty, built_in=True):
    """The mean of `abs(y_pred - y_true)`. A model that lowers it predicts the targets' median.

    Shapes: targets and outputs are both `(batch, ..., values)`. The last axis is averaged.

    >>> float(kerasish.losses.MeanAbsoluteError()([[0.0], [0.0]], [[1.0], [3.0]]))
    2.0
    """

    _function = mean_absolute_error
    _penalty = ops.abs


@family.register
class MeanAbsolutePercentageError(_Regression, built_in=True):
    """The mean of `100 * abs(y_pred - y_true) / abs(y_true)`. A target near 0 makes it huge.

    >>> float(kerasish.losses.MeanAbsolutePercentageError()([[4.0]], [[5.0]]))
    25.0
    """

    _function = mean_absolute_percentage_error


@family.register
class MeanSquaredLogarithmicError(_Regression, built_in=True):
    """The mean squared error of `log(1 + y)`, for targets that span orders of magnitude.

    A negative target or output counts as 0.

    >>> round(float(kerasish.losses.MeanSquaredLogarithmicError()([[0.0]], [[np.e - 1]])), 3)
    1.0
    """

    _function = mean_squared_logarithmic_error


@family.register
class Huber(_Regression, built_in=True):
    """Half the squared error up to `delta`, and a straight line beyond, so outliers count less.

    Shapes: targets and outputs are both `(batch, ..., values)`. The last axis is averaged.

    Args:
        delta: The size of error at which the line takes over, and the line's slope.

    >>> float(kerasish.losses.Huber(delta=1.0)([[0.0], [0.0]], [[1.0], [3.0]]))
    1.5
    """

    _function = huber
    _options = ("delta",)

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "huber_loss",
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.delta = checks.number(self, "delta", delta)
        if not delta:
            raise checks.refuse(self, "delta", delta, "a positive number")


@family.register
class LogCosh(_Regression, built_in=True):
    """The mean of `log(cosh(error))`: about `error ** 2 / 2` if small, and linear if large.

    >>> round(float(kerasish.losses.LogCosh()([[0.0]], [[10.0]])), 3)  # 10 - log(2)
    9.307
    """

    _function = log_cosh


@family.register
class Poisson(_Regression, built_in=True):
    """The mean of `y_pred - y_true * log(y_pred)`, for targets that are counts.

    The outputs are the expected counts, and must be positive: end the model with "exponential"
    or "softplus".

    >>> round(float(kerasish.losses.Poisson()([[3.0]], [[1.0]])), 3)
    1.0
    """

    _function = poisson


@family.register
class CosineSimilarity(_Regression, built_in=True):
    """Minus the cosine of the angle between target and output, so that -1 is best.

    It is 0 where either is all zeros.

    Args:
        axis: The axis along which the vectors lie.

    >>> float(kerasish.losses.CosineSimilarity()([[1.0, 0.0]], [[4.0, 0.0]]))
    -1.0
    """

    _function = cosine_similarity
    _options = ("axis",)
    _elementwise = False

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.axis = checked_axes(self, axis)


family.alias(mean_squared_error, "mse")
family.alias(mean_absolute_error, "mae")
family.alias(mean_absolute_percentage_error, "mape")
family.alias(mean_squared_logarithmic_error, "msle")
family.alias(log_cosh, "logcosh")
family.alias(huber, "huber_loss")
family.alias(cosine_similarity, "cosine_proximity")
