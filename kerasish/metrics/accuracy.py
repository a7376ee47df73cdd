"""How often predictions are right."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.dtypes import floatx
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair, same_shape, sparse_labels
from kerasish.metrics.means import FunctionMetric
from kerasish.metrics.metric import family
from kerasish.tensors.convert import as_tensor


@op
def exact_matches(y_true: Any, y_pred: Any) -> Tensor:
    return ops.cast(
        ops.equal(*same_shape("accuracy", as_tensor(y_true), as_tensor(y_pred))), floatx()
    )


@family.register
@op
def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    """1 for each output on its target's side of `threshold`, and 0 for the others."""
    y_true, y_pred = dense_pair("binary_accuracy", y_true, y_pred)
    return ops.cast(ops.equal(y_true, y_pred > threshold), floatx())


@family.register
@op
def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """1 for each sample whose largest output is at its one-hot target's class, and else 0."""
    fix = "For class indices as targets, use sparse_categorical_accuracy."
    y_true, y_pred = dense_pair("categorical_accuracy", y_true, y_pred, fix)
    return exact_matches(ops.argmax(y_true, -1), ops.argmax(y_pred, -1))


@family.register
@op
def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    """1 for each sample whose largest output is at the index that its label gives, and else 0."""
    y_pred = as_tensor(y_pred)
    labels, _ = sparse_labels("sparse_categorical_accuracy", y_true, y_pred)
    return exact_matches(labels, ops.argmax(y_pred, -1))


def _in_top_k(labels: Tensor, scores: Tensor, k: int) -> Tensor:
    """A label that ties for the last of the `k` places is among them."""
    own = ops.take_along_axis(scores, labels[..., None], -1)
    return ops.cast((ops.sum(scores > own, -1) < k) & ops.isfinite(own[..., 0]), floatx())


@family.register
@op
def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    """1 for each sample whose one-hot target is among its `k` largest outputs, and else 0."""
    fix = "For class indices as targets, use sparse_top_k_categorical_accuracy."
    y_true, y_pred = dense_pair("top_k_categorical_accuracy", y_true, y_pred, fix)
    return _in_top_k(ops.argmax(y_true, -1), y_pred, k)


@family.register
@op
def sparse_top_k_categorical_accuracy(
    y_true: Any, y_pred: Any, k: int = 5, from_sorted_ids: bool = False
) -> Tensor:
    """1 for each sample whose class index is among its `k` largest outputs, and else 0.

    With `from_sorted_ids`, the outputs are not scores but ids, best first.
    """
    owner, y_pred = "sparse_top_k_categorical_accuracy", as_tensor(y_pred)
    if not from_sorted_ids:
        return _in_top_k(sparse_labels(owner, y_true, y_pred)[0], y_pred, k)
    if y_pred.shape[-1] < k:
        raise checks.refuse(owner, "k", k, f"at most the {y_pred.shape[-1]} ids of each output")
    ids, _ = same_shape(owner, as_tensor(y_true), y_pred[..., :1], "Give one id for each sample.")
    return ops.cast(ops.any(ops.equal(ids, y_pred[..., :k]), -1), floatx())


@family.register
class Accuracy(FunctionMetric, built_in=True):
    """How often outputs equal their targets. The string "accuracy" instead follows the loss.

    >>> float(kerasish.metrics.Accuracy()([1, 2, 3, 4], [1, 2, 3, 0]))
    0.75
    """

    _function = exact_matches


@family.register
class BinaryAccuracy(FunctionMetric, built_in=True):
    """How often an output is on the side of `threshold` that its target, 0 or 1, asks for.

    Args:
        threshold: An output above it predicts 1. For logits, pass 0.

    >>> float(kerasish.metrics.BinaryAccuracy()([1, 1, 0, 0], [0.9, 0.4, 0.2, 0.1]))
    0.75
    """

    _function = binary_accuracy
    _options = ("threshold",)

    def __init__(
        self, name: str | None = None, dtype: DType = None, threshold: float = 0.5
    ) -> None:
        super().__init__(name, dtype)
        self.threshold = checks.number(self, "threshold", threshold, least=float("-inf"))


@family.register
class CategoricalAccuracy(FunctionMetric, built_in=True):
    """How often the largest output is at the class of a one-hot target.

    Shapes: targets and outputs are both `(batch, ..., classes)`. Logits serve as well.

    >>> float(kerasish.metrics.CategoricalAccuracy()([[0, 1], [1, 0]], [[0.2, 0.8], [0.4, 0.6]]))
    0.5
    """

    _function = categorical_accuracy
    _elementwise = False


@family.register
class SparseCategoricalAccuracy(FunctionMetric, built_in=True):
    """How often the largest output is at the index that the label gives.

    Shapes: `(batch, ...)` labels, and `(batch, ..., classes)` probabilities or logits.

    >>> float(kerasish.metrics.SparseCategoricalAccuracy()([1, 0], [[0.2, 0.8], [0.4, 0.6]]))
    0.5
    """

    _function = sparse_categorical_accuracy
    _elementwise, _kerasish_reads, _kerasish_has_classes_last = False, "labels", True


@family.register
class TopKCategoricalAccuracy(FunctionMetric, built_in=True):
    """How often the class of a one-hot target is among the `k` largest outputs.

    Args:
        k: How many outputs count. A class that ties for the last place is among them.

    >>> float(kerasish.metrics.TopKCategoricalAccuracy(k=2)([[0, 1, 0]], [[0.6, 0.3, 0.1]]))
    1.0
    """

    _function = top_k_categorical_accuracy
    _options = ("k",)
    _elementwise = False

    def __init__(self, k: int = 5, name: str | None = None, dtype: DType = None) -> None:
        super().__init__(name, dtype)
        self.k = checks.integer(self, "k", k)


@family.register
class SparseTopKCategoricalAccuracy(FunctionMetric, built_in=True):
    """How often a class index is among those of the `k` largest outputs.

    Args:
        k: How many outputs count. A class that ties for the last place is among them.
        from_sorted_ids: Whether the outputs are not scores but ids, best first.

    >>> metric = kerasish.metrics.SparseTopKCategoricalAccuracy(k=2)
    >>> float(metric([1, 2], [[0.6, 0.3, 0.1], [0.6, 0.3, 0.1]]))
    0.5
    """

    _function = sparse_top_k_categorical_accuracy
    _options = ("k", "from_sorted_ids")
    _elementwise, _kerasish_reads, _kerasish_has_classes_last = False, "labels", True

    def __init__(
        self,
        k: int = 5,
        name: str | None = None,
        dtype: DType = None,
        from_sorted_ids: bool = False,
    ) -> None:
        super().__init__(name, dtype)
        self.k, self.from_sorted_ids = checks.integer(self, "k", k), from_sorted_ids
