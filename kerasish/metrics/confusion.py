"""Metrics made of the counts of true and false positives and negatives."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.convert import as_tensor
from kerasish.base import checks, nest
from kerasish.base.types import DType, Tensor
from kerasish.losses.alignment import dense_pair
from kerasish.metrics.means import weights_and_mask
from kerasish.metrics.metric import Metric, family, updates_state


class ConfusionMetric(Metric):
    """Counts, at each threshold, how outputs above it agree with targets that are not 0.

    Args:
        thresholds: One or a list, each from 0 to 1. By default 0.5, or none with `top_k`.
        top_k: Only a sample's `top_k` largest outputs can be positive.
        class_id: Count only this position of the last axis.
    """

    _kerasish_additive = True

    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(dtype, name)
        self.thresholds = thresholds
        self.top_k = None if top_k is None else checks.integer(self, "top_k", top_k)
        self.class_id = None if class_id is None else checks.integer(self, "class_id", class_id, 0)
        if thresholds is None:
            self._cuts = [0.5 if top_k is None else float("-inf")]
        else:
            listed = nest.flatten(ops.convert_to_numpy(thresholds).tolist())
            self._cuts = [checks.number(self, "thresholds", cut, most=1.0) for cut in listed]
        self.true_positives = self._add_total("true_positives", len(self._cuts))
        self.false_positives = self._add_total("false_positives", len(self._cuts))
        self.false_negatives = self._add_total("false_negatives", len(self._cuts))

    @updates_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        fix = "Give one-hot targets, or use one output unit for two classes."
        truth, scores = dense_pair(self, y_true, y_pred, fix)
        weights = weights_and_mask(self, scores, sample_weight, y_pred)
        weights = ops.ones_like(scores, "float64") if weights is None else weights
        if self.top_k is not None:
            ranks = ops.argsort(ops.argsort(-scores))
            scores = ops.where(ranks < self.top_k, scores, float("-inf"))
        if self.class_id is not None:
            if scores.ndim < 2 or self.class_id >= scores.shape[-1]:
                expected = f"a position in the last axis of outputs of shape {tuple(scores.shape)}"
                raise checks.refuse(self, "class_id", self.class_id, expected)
            truth, scores, weights = (x[..., self.class_id] for x in (truth, scores, weights))
        cuts = as_tensor([[cut] for cut in self._cuts], ops.dtype(scores))
        above = ops.cast(ops.reshape(scores, (1, -1)) > cuts, "float64")
        positive = ops.reshape(weights * (truth != 0), (-1,))
        hits = ops.matmul(above, positive)
        self.true_positives.assign_add(hits)
        self.false_positives.assign_add(ops.matmul(above, ops.reshape(weights, (-1,))) - hits)
        self.false_negatives.assign_add(ops.sum(positive) - hits)

    def _share_of_hits(self, misses: Any) -> Tensor:
        share = ops.divide_no_nan(self.true_positives, self.true_positives + misses)
        return ops.cast(share[0] if len(self._cuts) == 1 else share, self.dtype)


@family.register
class Precision(ConfusionMetric):
    """Of the outputs that are positive, the share whose target is."""

    def result(self) -> Tensor:
        return self._share_of_hits(self.false_positives)


@family.register
class Recall(ConfusionMetric):
    """Of the targets that are positive, the share whose output is."""

    def result(self) -> Tensor:
        return self._share_of_hits(self.false_negatives)
