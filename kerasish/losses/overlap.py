"""Losses for segmentation: how little a predicted region overlaps the true one."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.settings import epsilon
from kerasish.base.types import Axes, DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair, mask_for
from kerasish.losses.loss import FunctionLoss, family
from kerasish.ops.arguments import checked_axes


def _areas(owner: str, y_true: Any, y_pred: Any, axis: Axes) -> list[Tensor]:
    """The sizes of the overlap, of the true region and of the predicted one."""
    truth, prediction = dense_pair(owner, y_true, y_pred)
    mask = mask_for(prediction, y_pred)
    if mask is not None:  # The sums would hide the padding from the reduction.
        truth, prediction = ops.where(mask, truth, 0), ops.where(mask, prediction, 0)
    return [ops.sum(region, axis) for region in (truth * prediction, truth, prediction)]


@family.register
@op
def dice(y_true: Any, y_pred: Any, axis: Axes = None) -> Tensor:
    """`1 - 2 * sum(y_true * y_pred) / (sum(y_true) + sum(y_pred))`, with sums over `axis`."""
    both, true, predicted = _areas("dice", y_true, y_pred, axis)
    return ops.subtract(1, 2 * both / (true + predicted + epsilon()))


@family.register
@op
def tversky(
    y_true: Any, y_pred: Any, alpha: float = 0.5, beta: float = 0.5, axis: Axes = None
) -> Tensor:
    """Like `dice`, with false positives weighing `alpha` and false negatives `beta`."""
    both, true, predicted = _areas("tversky", y_true, y_pred, axis)
    errors = alpha * (predicted - both) + beta * (true - both)
    return ops.subtract(1, both / (both + errors + epsilon()))


@family.register
class Dice(FunctionLoss, built_in=True):
    """One minus twice the overlap of two regions over the sum of their sizes, for segmentation.

    Shapes: targets and outputs have one shape, and values from 0 to 1.

    Args:
        axis: The axes that a region spans, such as `(1, 2, 3)` for each image of a batch. By
            default the whole batch is one region.

    >>> round(float(kerasish.losses.Dice()([[1, 1, 0]], [[0.0, 1.0, 1.0]])), 3)
    0.5
    """

    _function = dice
    _options = ("axis",)
    _elementwise = False

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        axis: Axes = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.axis = checked_axes(self, axis)


@family.register
class Tversky(FunctionLoss, built_in=True):
    """`1 - overlap / (overlap + alpha * false_positives + beta * false_negatives)`.

    With both weights at 0.5 it is `Dice`.

    Args:
        alpha: The weight of what is predicted and not true.
        beta: The weight of what is true and not predicted.
        axis: The axes that a region spans. By default the whole batch is one region.

    >>> round(float(kerasish.losses.Tversky(alpha=0.0, beta=1.0)([[1, 0]], [[0.75, 1.0]])), 3)
    0.25
    """

    _function = tversky
    _options = ("alpha", "beta", "axis")
    _elementwise = False

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 0.5,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        axis: Axes = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.alpha = checks.number(self, "alpha", alpha)
        self.beta, self.axis = checks.number(self, "beta", beta), checked_axes(self, axis)
