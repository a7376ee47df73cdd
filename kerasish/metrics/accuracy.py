"""How often predictions are right."""

from typing import Any

from kerasish import ops
from kerasish.backend.convert import as_tensor
from kerasish.base.dtypes import floatx
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair, same_shape, sparse_labels
from kerasish.metrics.means import FunctionMetric
from kerasish.metrics.metric import family


@op
def exact_matches(y_true: Any, y_pred: Any) -> Tensor:
    return ops.cast(
        ops.equal(*same_shape("accuracy", as_tensor(y_true), as_tensor(y_pred))), floatx()
    )


@family.register
@op
def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    """The share, along the last axis, of outputs on their target's side of `threshold`."""
    y_true, y_pred = dense_pair("binary_accuracy", y_true, y_pred)
    return ops.mean(ops.equal(y_true, y_pred > threshold), -1)


@family.register
@op
def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    fix = "For class indices as targets, use sparse_categorical_accuracy."
    y_true, y_pred = dense_pair("categorical_accuracy", y_true, y_pred, fix)
    return exact_matches(ops.argmax(y_true, -1), ops.argmax(y_pred, -1))


@family.register
@op
def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    y_pred = as_tensor(y_pred)
    labels, _ = sparse_labels("sparse_categorical_accuracy", y_true, y_pred)
    return exact_matches(labels, ops.argmax(y_pred, -1))


@family.register
class Accuracy(FunctionMetric):
    """How often outputs equal their targets. The string "accuracy" instead follows the loss."""

    _function = exact_matches


@family.register
class BinaryAccuracy(FunctionMetric):
    _function = binary_accuracy
    _options = ("threshold",)

    def __init__(
        self, name: str | None = None, dtype: DType = None, threshold: float = 0.5
    ) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold


@family.register
class CategoricalAccuracy(FunctionMetric):
    _function = categorical_accuracy
    _elementwise = False


@family.register
class SparseCategoricalAccuracy(FunctionMetric):
    _function = sparse_categorical_accuracy
    _elementwise = False
