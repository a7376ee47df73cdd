"""Hinge losses, which are 0 once the right answer leads by a margin of 1."""

from typing import Any

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair, last_axis_mean
from kerasish.losses.loss import FunctionLoss, family

_FIX = "Turn class indices into one-hot targets with utils.to_categorical."


def _shortfalls(owner: str, y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = dense_pair(owner, y_true, y_pred, _FIX)
    return ops.relu(1 - ops.where(y_true == 0, -1, y_true) * y_pred)


@family.register
@op
def hinge(y_true: Any, y_pred: Any) -> Tensor:
    """For targets of -1 and 1. A target of 0 counts as -1."""
    return last_axis_mean(_shortfalls("hinge", y_true, y_pred))


@family.register
@op
def squared_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """For targets of -1 and 1. A target of 0 counts as -1."""
    return last_axis_mean(ops.square(_shortfalls("squared_hinge", y_true, y_pred)))


@family.register
@op
def categorical_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """For one-hot targets."""
    y_true, y_pred = dense_pair("categorical_hinge", y_true, y_pred, _FIX)
    return ops.relu(1 + ops.max((1 - y_true) * y_pred, -1) - ops.sum(y_true * y_pred, -1))


@family.register
class Hinge(FunctionLoss, built_in=True):
    _function = hinge


@family.register
class SquaredHinge(FunctionLoss, built_in=True):
    _function = squared_hinge


@family.register
class CategoricalHinge(FunctionLoss, built_in=True):
    _function = categorical_hinge
    _elementwise = False
