"""Losses as metrics."""

from typing import Any, ClassVar

from kerasish import losses
from kerasish.base import checks
from kerasish.base.built_in import is_built_in
from kerasish.base.types import DType
from kerasish.losses.alignment import checked_ignore_class, spares_first_axis
from kerasish.losses.crossentropy import crossentropy
from kerasish.metrics.means import FunctionMetric
from kerasish.metrics.metric import family


@family.register
class MeanSquaredError(FunctionMetric, built_in=True):
    """The mean of `(y_pred - y_true) ** 2` over all batches.

    >>> float(kerasish.metrics.MeanSquaredError()([0.0, 0.0], [1.0, 3.0]))
    5.0
    """

    _function = losses.mean_squared_error


@family.register
class MeanAbsoluteError(FunctionMetric, built_in=True):
    """The mean of `abs(y_pred - y_true)` over all batches.

    >>> float(kerasish.metrics.MeanAbsoluteError()([0.0, 0.0], [1.0, 3.0]))
    2.0
    """

    _function = losses.mean_absolute_error


@family.register
class MeanAbsolutePercentageError(FunctionMetric, built_in=True):
    """The mean of `100 * abs(y_pred - y_true) / abs(y_true)`. A target near 0 makes it huge.

    >>> float(kerasish.metrics.MeanAbsolutePercentageError()([4.0], [5.0]))
    25.0
    """

    _function = losses.mean_absolute_percentage_error


@family.register
class MeanSquaredLogarithmicError(FunctionMetric, built_in=True):
    """The mean squared error of `log(1 + y)`. A negative target or output counts as 0.

    >>> round(float(kerasish.metrics.MeanSquaredLogarithmicError()([0.0], [np.e - 1])), 3)
    1.0
    """

    _function = losses.mean_squared_logarithmic_error


@family.register
class LogCoshError(FunctionMetric, built_in=True):
    """The mean of `log(cosh(y_pred - y_true))` over all batches.

    >>> round(float(kerasish.metrics.LogCoshError()([0.0], [10.0])), 3)  # 10 - log(2)
    9.307
    """

    _function = losses.log_cosh

    def __init__(self, name: str | None = "logcosh", dtype: DType = None) -> None:
        super().__init__(name, dtype)


@family.register
class Poisson(FunctionMetric, built_in=True):
    """The mean of `y_pred - y_true * log(y_pred)`, for counts and their expected values.

    >>> round(float(kerasish.metrics.Poisson()([3.0], [1.0])), 3)
    1.0
    """

    _function = losses.poisson


@family.register
class Hinge(FunctionMetric, built_in=True):
    """The mean of `max(1 - y_true * y_pred, 0)`. Targets are -1 or 1, and 0 counts as -1.

    >>> float(kerasish.metrics.Hinge()([1, -1], [2.0, 0.5]))
    0.75
    """

    _function = losses.hinge


@family.register
class SquaredHinge(FunctionMetric, built_in=True):
    """The mean of `max(1 - y_true * y_pred, 0) ** 2`. Targets are -1 or 1, and 0 counts as -1.

    >>> float(kerasish.metrics.SquaredHinge()([1, -1], [2.0, 1.0]))
    2.0
    """

    _function = losses.squared_hinge


@family.register
class CategoricalHinge(FunctionMetric, built_in=True):
    """The mean of `losses.CategoricalHinge` over all samples. Targets are one-hot.

    >>> float(kerasish.metrics.CategoricalHinge()([[0, 1, 0]], [[1.0, 1.5, 0.0]]))
    0.5
    """

    _function = losses.categorical_hinge
    _elementwise = False


@family.register
class KLDivergence(FunctionMetric, built_in=True):
    """The mean of `sum(y_true * log(y_true / y_pred))`, for distributions along the last axis.

    >>> round(float(kerasish.metrics.KLDivergence()([[1.0, 0.0]], [[0.5, 0.5]])), 3)  # log(2)
    0.693
    """

    _function = losses.kl_divergence
    _elementwise = False


class _Crossentropy(FunctionMetric, built_in=True):
    """What the cross-entropies share.

    Args:
        label_smoothing: The share of each target that is spread evenly over all classes.
        axis: The axis of the outputs that has the classes.
    """

    _options: ClassVar[tuple[str, ...]] = ("from_logits", "label_smoothing", "axis")
    _kerasish_additive = False  # Joining batches would lose the logits behind them.

    def _kerasish_sums_rows(self, y_pred: Any) -> bool:
        return is_built_in(type(self)) and spares_first_axis(getattr(self, "axis", -1), y_pred)

    def __init__(
        self,
        name: str | None = None,
        dtype: DType = None,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits, self.axis = from_logits, checks.integer(self, "axis", axis, None)
        self.label_smoothing = checks.number(self, "label_smoothing", label_smoothing, most=1.0)


@family.register
class BinaryCrossentropy(_Crossentropy, built_in=True):
    """The mean of `-log(p)`, for the probability `p` that an output gives its yes-or-no target.

    >>> round(float(kerasish.metrics.BinaryCrossentropy()([1, 0], [0.5, 0.5])), 3)  # log(2)
    0.693
    """

    _function = losses.binary_crossentropy

    def __init__(
        self,
        name: str | None = None,
        dtype: DType = None,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(name, dtype, from_logits, label_smoothing)


@family.register
class CategoricalCrossentropy(_Crossentropy, built_in=True):
    """The mean of `-sum(y_true * log(y_pred))`, for one-hot targets.

    >>> round(float(kerasish.metrics.CategoricalCrossentropy()([[0, 1]], [[0.5, 0.5]])), 3)
    0.693
    """

    _function = losses.categorical_crossentropy
    _elementwise = False


@family.register
class SparseCategoricalCrossentropy(_Crossentropy, built_in=True):
    """The mean of `-log(p)`, for the probability `p` of each label, which is a class index.

    Args:
        ignore_class: Samples with this label, such as padding, do not count.

    >>> round(float(kerasish.metrics.SparseCategoricalCrossentropy()([1], [[0.5, 0.5]])), 3)
    0.693
    """

    _function = losses.sparse_categorical_crossentropy
    _options = (*_Crossentropy._options, "ignore_class")
    _elementwise, _kerasish_reads = False, "labels"

    def __init__(
        self,
        name: str | None = None,
        dtype: DType = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype, from_logits, axis=axis)
        self.ignore_class = checked_ignore_class(self, ignore_class)


family.alias(losses.mean_squared_error, "mse")
family.alias(losses.mean_absolute_error, "mae")
family.alias(losses.binary_crossentropy, "bce")
family.alias(losses.mean_absolute_percentage_error, "mape")
family.alias(losses.mean_squared_logarithmic_error, "msle")
family.alias(losses.kl_divergence, "kld", "kullback_leibler_divergence")
family.alias(losses.log_cosh, "log_cosh", "logcosh")
family.alias(losses.huber, "huber")
family.alias(losses.binary_focal_crossentropy, "binary_focal_crossentropy")
family.alias(losses.categorical_focal_crossentropy, "categorical_focal_crossentropy")
family.alias(crossentropy, "crossentropy", "ce")
