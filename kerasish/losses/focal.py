"""Cross-entropies that count a prediction for less the nearer it is to its target."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.types import DType, Tensor
from kerasish.graph.op import op
from kerasish.losses.crossentropy import Crossentropy, binary_elements, categorical_elements
from kerasish.losses.loss import family
from kerasish.tensors.convert import as_array, as_tensor


def _focus(misses: Tensor, gamma: float) -> Tensor:
    # At 0, a power below 1 has an infinite slope.
    return ops.power(ops.clip(misses, 1e-12, None), gamma)


@family.register
@op
def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    owner = "binary_focal_crossentropy"
    values, y_true, logits = binary_elements(owner, y_true, y_pred, from_logits, label_smoothing)
    if logits is None:
        yes = ops.reshape(ops.cast(y_pred, ops.dtype(values)), values.shape)
        no = 1 - yes
    else:
        yes, no = ops.sigmoid(logits), ops.sigmoid(-logits)
    values = values * _focus(y_true * no + (1 - y_true) * yes, gamma)
    if apply_class_balancing:
        values = values * (y_true * alpha + (1 - y_true) * (1 - alpha))
    return ops.mean(values, axis) if ops.ndim(values) else values


@family.register
@op
def categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    owner = "categorical_focal_crossentropy"
    y_true, log_p = categorical_elements(owner, y_true, y_pred, from_logits, label_smoothing, axis)
    values = ops.moveaxis(-y_true * log_p * _focus(-ops.expm1(log_p), gamma), axis, -1)
    weights, classes = ops.squeeze(as_tensor(alpha, ops.dtype(values))), values.shape[-1]
    if tuple(weights.shape) not in ((), (classes,)):
        raise checks.refuse(
            owner, "alpha", alpha, f"a number, or one for each of {classes} classes"
        )
    return ops.sum(values * weights, -1)


@family.register
class BinaryFocalCrossentropy(Crossentropy, built_in=True):
    """The binary cross-entropy times `(1 - p) ** gamma`, for the probability `p` of the target.

    With `apply_class_balancing`, targets of 1 weigh `alpha` and targets of 0 weigh `1 - alpha`.
    """

    _kerasish_is_binary = True
    _function = binary_focal_crossentropy
    _options = (*Crossentropy._options, "apply_class_balancing", "alpha", "gamma")

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.apply_class_balancing = apply_class_balancing
        self.alpha = checks.number(self, "alpha", alpha, most=1.0)
        self.gamma = checks.number(self, "gamma", gamma)


@family.register
class CategoricalFocalCrossentropy(Crossentropy, built_in=True):
    """The cross-entropy times `alpha * (1 - p) ** gamma`, for the probability `p` of the target.

    `alpha` is one number, or one for each class.
    """

    _function = categorical_focal_crossentropy
    _options = (*Crossentropy._options, "alpha", "gamma")
    _elementwise = False

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        weights = as_array(alpha)
        for weight in weights.ravel().tolist():
            checks.number(self, "alpha", weight)
        self.alpha, self.gamma = weights.tolist(), checks.number(self, "gamma", gamma)
