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
    both, true, predicted = _areas("dice", y_true, y_pred, axis)
    return ops.subtract(1, 2 * both / (true + predicted + epsilon()))


@family.register
@op
def tversky(
    y_true: Any, y_pred: Any, alpha: float = 0.5, beta: float = 0.5, axis: Axes = None
) -> Tensor:
    both, true, predicted = _areas("tversky", y_true, y_pred, axis)
    errors = alpha * (predicted - both) + beta * (true - both)
    return ops.subtract(1, both / (both + errors + epsilon()))


@family.register
class Dice(FunctionLoss, built_in=True):
    """One minus the Dice coefficient over `axis`. By default the whole batch is one region."""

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
    """Like `Dice`, with false positives weighing `alpha` and false negatives `beta`."""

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
