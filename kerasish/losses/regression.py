"""Losses for real-valued targets. Each function averages over the last axis."""

from typing import Any

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair
from kerasish.losses.loss import FunctionLoss, family


def last_axis_mean(values: Tensor) -> Tensor:
    return ops.mean(values, -1) if values.ndim else values


@family.register
@op
def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = dense_pair("mean_squared_error", y_true, y_pred)
    return last_axis_mean(ops.square(y_pred - y_true))


@family.register
@op
def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = dense_pair("mean_absolute_error", y_true, y_pred)
    return last_axis_mean(ops.abs(y_pred - y_true))


@family.register
class MeanSquaredError(FunctionLoss):
    _function = mean_squared_error


@family.register
class MeanAbsoluteError(FunctionLoss):
    _function = mean_absolute_error


family.alias(mean_squared_error, "mse")
family.alias(mean_absolute_error, "mae")
