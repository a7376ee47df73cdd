"""Losses as metrics."""

from typing import ClassVar

from kerasish import losses
from kerasish.base.types import DType
from kerasish.metrics.means import FunctionMetric
from kerasish.metrics.metric import family


@family.register
class MeanSquaredError(FunctionMetric):
    _function = losses.mean_squared_error


@family.register
class MeanAbsoluteError(FunctionMetric):
    _function = losses.mean_absolute_error


class _Crossentropy(FunctionMetric):
    _options: ClassVar[tuple[str, ...]] = ("from_logits", "label_smoothing", "axis")
    _kerasish_additive = False  # Joining batches would lose the logits behind them.

    def __init__(
        self,
        name: str | None = None,
        dtype: DType = None,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits, self.label_smoothing, self.axis = from_logits, label_smoothing, axis


@family.register
class BinaryCrossentropy(_Crossentropy):
    _function = losses.binary_crossentropy


@family.register
class CategoricalCrossentropy(_Crossentropy):
    _function = losses.categorical_crossentropy
    _elementwise = False


@family.register
class SparseCategoricalCrossentropy(_Crossentropy):
    _function = losses.sparse_categorical_crossentropy
    _options = (*_Crossentropy._options, "ignore_class")
    _elementwise = False

    def __init__(
        self,
        name: str | None = None,
        dtype: DType = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype, from_logits, axis=axis)
        self.ignore_class = ignore_class


family.alias(losses.mean_squared_error, "mse")
family.alias(losses.mean_absolute_error, "mae")
family.alias(losses.binary_crossentropy, "bce")
