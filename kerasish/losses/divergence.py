"""The Kullback-Leibler divergence."""

from typing import Any

from kerasish import ops
from kerasish.base.settings import epsilon
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.losses.alignment import dense_pair
from kerasish.losses.loss import FunctionLoss, family


@family.register
@op
def kl_divergence(y_true: Any, y_pred: Any) -> Tensor:
    """`sum(y_true * log(y_true / y_pred))`, for distributions along the last axis.

    Both are first clipped to between epsilon and 1.
    """
    pair = dense_pair("kl_divergence", y_true, y_pred)
    y_true, y_pred = (ops.clip(y, epsilon(), 1.0) for y in pair)
    return ops.sum(y_true * ops.log(y_true / y_pred), -1)


@family.register
class KLDivergence(FunctionLoss, built_in=True):
    """`sum(y_true * log(y_true / y_pred))`, which is 0 for equal distributions.

    Shapes: targets and outputs are both probabilities, of shape `(batch, ..., classes)`.

    >>> round(float(kerasish.losses.KLDivergence()([[1.0, 0.0]], [[0.5, 0.5]])), 3)  # log(2)
    0.693
    """

    _function = kl_divergence
    _elementwise = False


family.alias(kl_divergence, "kld", "kullback_leibler_divergence")
