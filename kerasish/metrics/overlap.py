"""Intersection over union, the usual measure of a segmentation."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.base import checks, dtypes
from kerasish.base.errors import describe
from kerasish.base.types import DType, Tensor
from kerasish.losses.alignment import checked_ignore_class, same_shape, without_label
from kerasish.metrics.means import weights_and_mask
from kerasish.metrics.metric import Metric, family, updates_state
from kerasish.ops.arguments import checked_ids
from kerasish.tensors.convert import as_float, as_tensor

_SCORES_FIX = (
    "For a score for each class, pass sparse_y_pred=False. For one probability, use BinaryIoU."
)


@family.register
class IoU(Metric, built_in=True):
    """The mean over chosen classes of each one's intersection over union, for segmentation.

    That is `true_positives / (true_positives + false_positives + false_negatives)`. A class that is
    neither in the targets nor predicted is left out.

    Args:
        num_classes: How many classes there are.
        target_class_ids: The classes to average over.
        ignore_class: Positions with this target do not count. It may be outside the classes.
        sparse_y_true: Whether the targets are class indices, and not one-hot along `axis`.
        sparse_y_pred: Whether the outputs are class indices, and not scores along `axis`.
        axis: The axis that has the classes, where they are not indices.

    >>> float(kerasish.metrics.IoU(3, target_class_ids=[1])([0, 1, 1, 2], [0, 1, 2, 2]))
    0.5
    """

    _kerasish_additive, _kerasish_reads = True, "labels"

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: DType = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        # Keras's configs give the dtype of its counts, which is an int. The result is a float.
        super().__init__(dtype if dtypes.standardize_dtype(dtype) in dtypes.FLOATS else None, name)
        self.num_classes = count = checks.integer(self, "num_classes", num_classes)
        ids = self.target_class_ids = list(target_class_ids)
        if not ids or not all(checks.is_int(i) and 0 <= i < count for i in ids):
            raise checks.refuse(self, "target_class_ids", ids, f"ints from 0 to {count - 1}")
        self.ignore_class = checked_ignore_class(self, ignore_class)
        self.axis = checks.integer(self, "axis", axis, None)
        self.sparse_y_true, self.sparse_y_pred = sparse_y_true, sparse_y_pred
        self.total_cm = self._add_total("total_confusion_matrix", (count, count))

    def _indices(self, y: Any, sparse: bool) -> Tensor:
        y = as_tensor(y)
        return y if sparse else ops.argmax(y, self.axis)

    def _predictions(self, y_pred: Any) -> Tensor:
        return self._indices(y_pred, self.sparse_y_pred)

    def _checked(self, ids: Tensor, noun: str, fix: str) -> Tensor:
        try:
            return checked_ids(ids, self.num_classes, describe(self), noun, "")
        except ValueError as error:
            raise ValueError(f"{str(error).strip()} {fix}") from None

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        pair = self._indices(y_true, self.sparse_y_true), self._predictions(y_pred)
        labels, predictions = same_shape(self, *pair, _SCORES_FIX)
        weights = weights_and_mask(self, predictions, sample_weight, y_pred)
        if weights is None:
            weights = ops.ones_like(predictions, "float64")
        else:  # What weighs nothing need be no class.
            labels, predictions = (ops.where(weights != 0, x, 0) for x in (labels, predictions))
        if self.ignore_class is not None:
            labels, counted = without_label(labels, self.ignore_class)
            predictions, weights = ops.where(counted, predictions, 0), weights * counted
        fix = "Number the classes from 0, and name one that should not count in ignore_class."
        cells = self._checked(labels, "label", fix) * self.num_classes
        cells = cells + self._checked(predictions, "prediction", _SCORES_FIX)
        sums = ops.segment_sum(ops.ravel(weights), ops.ravel(cells), self.num_classes**2)
        self.total_cm.assign_add(ops.reshape(sums, self.total_cm.shape))

    def result(self) -> Tensor:
        matrix = self.total_cm.storage
        both = ops.diagonal(matrix)
        either = ops.sum(matrix, 0) + ops.sum(matrix, 1) - both
        both, either = (ops.take(x, self.target_class_ids) for x in (both, either))
        total = ops.sum(ops.divide_no_nan(both, either))
        return ops.cast(ops.divide_no_nan(total, ops.sum(either > 0)), self.dtype)


@family.register
class BinaryIoU(IoU, built_in=True):
    """`IoU` for one output at each position, which predicts class 1 from `threshold` on.

    Args:
        threshold: An output that is at least this predicts class 1. For logits, pass 0.

    >>> float(kerasish.metrics.BinaryIoU(target_class_ids=[1])([0, 1, 1], [0.1, 0.9, 0.3]))
    0.5
    """

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = checks.number(self, "threshold", threshold, least=float("-inf"))

    def _predictions(self, y_pred: Any) -> Tensor:
        return ops.cast(as_float(y_pred) >= self.threshold, "int32")


@family.register
class MeanIoU(IoU, built_in=True):
    """The mean over all classes of each one's intersection over union. See `IoU`.

    For a model's scores, pass `sparse_y_pred=False`.

    >>> float(kerasish.metrics.MeanIoU(num_classes=2)([0, 1, 1], [0, 1, 0]))
    0.5
    """

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: DType = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
        axis: int = -1,
    ) -> None:
        ids = range(checks.integer(type(self).__name__, "num_classes", num_classes))
        options = ignore_class, sparse_y_true, sparse_y_pred, axis
        super().__init__(num_classes, ids, name, dtype, *options)


@family.register
class OneHotIoU(IoU, built_in=True):
    """`IoU` for one-hot targets, and by default for outputs with a score for each class.

    >>> metric = kerasish.metrics.OneHotIoU(2, target_class_ids=[1])
    >>> float(metric([[0, 1], [0, 1]], [[0.2, 0.8], [0.7, 0.3]]))
    0.5
    """

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int],
        name: str | None = None,
        dtype: DType = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        options = ignore_class, False, sparse_y_pred, axis
        super().__init__(num_classes, target_class_ids, name, dtype, *options)


@family.register
class OneHotMeanIoU(MeanIoU, built_in=True):
    """`MeanIoU` for one-hot targets, and by default for outputs with a score for each class.

    >>> float(kerasish.metrics.OneHotMeanIoU(2)([[0, 1], [0, 1]], [[0.2, 0.8], [0.7, 0.3]]))
    0.25
    """

    def __init__(
        self,
        num_classes: int,
        name: str | None = None,
        dtype: DType = None,
        ignore_class: int | None = None,
        sparse_y_pred: bool = False,
        axis: int = -1,
    ) -> None:
        super().__init__(num_classes, name, dtype, ignore_class, False, sparse_y_pred, axis)
