"""Cross-entropies that count a prediction for less the nearer it is to its target."""

from collections.abc import Sequence
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import DType, Tensor
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.losses.alignment import sparse_labels
from kerasish.losses.crossentropy import (
    Crossentropy,
    LabelCrossentropy,
    binary_elements,
    categorical_elements,
)
from kerasish.losses.loss import family
from kerasish.ops.arguments import one_axis
from kerasish.ops.crossentropy import log_probabilities
from kerasish.tensors.convert import as_array, as_tensor


def _focus(misses: Tensor, gamma: float) -> Tensor:
    # At 0, a power below 1 has an infinite slope.
    return ops.power(ops.clip(misses, 1e-12, None), gamma)


def _class_weights(owner: str, alpha: Any, classes: int, like: Tensor) -> Tensor:
    weights = ops.squeeze(as_tensor(alpha, ops.dtype(like)))
    if tuple(weights.shape) not in ((), (classes,)):
        expected = f"a number, or one for each of {classes} classes"
        raise checks.refuse(owner, "alpha", alpha, expected)
    return weights


def _checked_alpha(owner: object, alpha: Any) -> Any:
    weights = as_array(alpha)
    for weight in weights.ravel().tolist():
        checks.number(owner, "alpha", weight)
    return weights.tolist()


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
    """Each sample's `BinaryFocalCrossentropy`, which explains the arguments."""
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
    """Each sample's `CategoricalFocalCrossentropy`, which explains the arguments."""
    owner = "categorical_focal_crossentropy"
    y_true, log_p = categorical_elements(owner, y_true, y_pred, from_logits, label_smoothing, axis)
    values = ops.moveaxis(-y_true * log_p * _focus(-ops.expm1(log_p), gamma), axis, -1)
    return ops.sum(values * _class_weights(owner, alpha, values.shape[-1], values), -1)


@family.register
@op
def sparse_categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: float | Sequence[float] = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    """Each sample's `SparseCategoricalFocalCrossentropy`, which explains the arguments.

    Samples labelled `ignore_class` give 0, and are masked out of a mean.
    """
    owner, y_pred = "sparse_categorical_focal_crossentropy", wide_float(y_pred)
    axis = one_axis(axis, y_pred.ndim)
    labels, counted = sparse_labels(owner, y_true, y_pred, axis, ignore_class)
    log_p = log_probabilities(owner, y_pred, axis, from_logits)
    log_p = ops.squeeze(kernels.take_along_axis(log_p, ops.expand_dims(labels, axis), axis), axis)
    weights = _class_weights(owner, alpha, y_pred.shape[axis], log_p)
    weights = ops.take(weights, labels, 0) if weights.ndim else weights
    values = -weights * log_p * _focus(-ops.expm1(log_p), gamma)
    return values if counted is None else tags.with_mask(ops.where(counted, values, 0), counted)


@family.register
class BinaryFocalCrossentropy(Crossentropy, built_in=True):
    """The binary cross-entropy times `(1 - p) ** gamma`, for the probability `p` of the target.

    Easy samples count for little, which helps where one class is rare.

    Args:
        apply_class_balancing: Whether to weigh the two classes by `alpha`.
        alpha: With that, targets of 1 weigh `alpha`, and targets of 0 weigh `1 - alpha`.
        label_smoothing: The share of the way that each target is moved towards 0.5.
        axis: The axis of a sample's outputs, which is averaged.

    >>> round(float(kerasish.losses.BinaryFocalCrossentropy()([[1]], [[0.5]])), 3)  # log(2) / 4
    0.173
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

    Easy samples count for little, which helps where classes are rare. Targets are one-hot.

    Args:
        alpha: One weight for all classes, or a list with one for each.

    >>> loss = kerasish.losses.CategoricalFocalCrossentropy(alpha=1.0)
    >>> round(float(loss([[0, 1]], [[0.5, 0.5]])), 3)  # log(2) / 4
    0.173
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
        self.alpha, self.gamma = _checked_alpha(self, alpha), checks.number(self, "gamma", gamma)


@family.register
class SparseCategoricalFocalCrossentropy(LabelCrossentropy, built_in=True):
    """`CategoricalFocalCrossentropy` for targets that are class indices.

    Args:
        alpha: One weight for all classes, or a list with one for each.

    >>> loss = kerasish.losses.SparseCategoricalFocalCrossentropy(alpha=[1.0, 4.0])
    >>> round(float(loss([1], [[0.5, 0.5]])), 3)  # 4 * log(2) / 4
    0.693
    """

    _function = sparse_categorical_focal_crossentropy
    _options = ("alpha", "gamma", "from_logits", "ignore_class", "axis")

    def __init__(
        self,
        alpha: float | Sequence[float] = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(from_logits, ignore_class, reduction, axis, 0.0, name, dtype)
        self.alpha, self.gamma = _checked_alpha(self, alpha), checks.number(self, "gamma", gamma)
