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
    """The mean of `max(1 - y_true * y_pred, 0)` over the last axis. A target of 0 counts as -1."""
    return last_axis_mean(_shortfalls("hinge", y_true, y_pred))


@family.register
@op
def squared_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """`hinge` with each term squared before the mean over the last axis."""
    return last_axis_mean(ops.square(_shortfalls("squared_hinge", y_true, y_pred)))


@family.register
@op
def categorical_hinge(y_true: Any, y_pred: Any) -> Tensor:
    """How far the score of a one-hot target's class is from leading the others, and 0, by 1."""
    y_true, y_pred = dense_pair("categorical_hinge", y_true, y_pred, _FIX)
    return ops.relu(1 + ops.max((1 - y_true) * y_pred, -1) - ops.sum(y_true * y_pred, -1))


@family.register
class Hinge(FunctionLoss, built_in=True):
    """The mean of `max(1 - y_true * y_pred, 0)`, as in a support vector machine.

    Targets are -1 or 1, and 0 counts as -1. The outputs are raw scores.

    >>> float(kerasish.losses.Hinge()([[1], [-1]], [[2.0], [0.5]]))
    0.75
    """

    _function = hinge


@family.register
class SquaredHinge(FunctionLoss, built_in=True):
    """The mean of `max(1 - y_true * y_pred, 0) ** 2`.

    Targets are -1 or 1, and 0 counts as -1. The outputs are raw scores.

    >>> float(kerasish.losses.SquaredHinge()([[1], [-1]], [[2.0], [1.0]]))
    2.0
    """

    _function = squared_hinge


@family.register
class CategoricalHinge(FunctionLoss, built_in=True):
    """`max(1 + rival - right, 0)`, for one-hot targets.

    `right` is the score of the target's class. `rival` is the best other score, and at least 0.

    >>> float(kerasish.losses.CategoricalHinge()([[0, 1, 0]], [[1.0, 1.5, 0.0]]))
    0.5
    """

    _function = categorical_hinge
    _elementwise = False
