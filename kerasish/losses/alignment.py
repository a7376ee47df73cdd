"""Lines targets and weights up with outputs. Only a trailing axis of size 1 is ever added."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, nest, sizes
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.base.value_checks import check
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.ops.arguments import checked_ids
from kerasish.tensors.convert import as_tensor

IGNORED_BY_CONVENTION = -100  # As a label, in torch and in the data made for it.


def with_trailing_axis(x: Tensor) -> Tensor:
    return kernels.reshape(x, (*x.shape, 1))


def last_axis_mean(values: Tensor) -> Tensor:
    return kernels.reduce("mean", values, (values.ndim - 1,), False) if values.ndim else values


def loosely(y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Adds a trailing axis to one of them, if that is all that they differ by."""
    if (*y_true.shape, 1) == tuple(y_pred.shape):
        return with_trailing_axis(y_true), y_pred
    if (*y_pred.shape, 1) == tuple(y_true.shape):
        return y_true, with_trailing_axis(y_pred)
    return y_true, y_pred


def same_shape(
    owner: object, y_true: Tensor, y_pred: Tensor, fix: str = ""
) -> tuple[Tensor, Tensor]:
    if y_true.shape != y_pred.shape:
        y_true, y_pred = loosely(y_true, y_pred)
        if y_true.shape != y_pred.shape:
            raise ValueError(
                f"{describe(owner)}: got targets of shape {tuple(y_true.shape)} for outputs of "
                f"shape {tuple(y_pred.shape)}, expected the same shape. "
                + (fix or "Reshape the targets, or change the width of the last layer.")
            )
    return y_true, y_pred


def for_each_row(y_true: Any, y_pred: Tensor) -> Any:
    """A Python number is the target of a whole column of outputs, as in a GAN's "all real"."""
    if type(y_true) in (int, float) and y_pred.ndim > 1 and y_pred.shape[-1] == 1:
        return kernels.broadcast_to(as_tensor(y_true), tuple(y_pred.shape))
    return y_true


def dense_pair(owner: object, y_true: Any, y_pred: Any, fix: str = "") -> tuple[Tensor, Tensor]:
    """Targets and outputs as float tensors of one shape and dtype."""
    y_pred = wide_float(y_pred)
    if type(y_true) is not type(y_pred) or y_true.dtype != y_pred.dtype:
        y_true = as_tensor(for_each_row(y_true, y_pred), kernels.dtype(y_pred))
    return same_shape(owner, y_true, y_pred, fix)


def without_label(labels: Tensor, ignored: int) -> tuple[Tensor, Tensor]:
    """`labels` with 0 in place of `ignored`, and where they were something else."""
    counted = kernels.binary("not_equal", kernels.cast(labels, "float64"), ignored)
    return kernels.where(counted, labels, kernels.full((), 0, kernels.dtype(labels))), counted


def checked_ignore_class(owner: object, label: Any) -> int | None:
    return None if label is None else checks.integer(owner, "ignore_class", label, None)


def sparse_labels(
    owner: object, y_true: Any, y_pred: Tensor, axis: int = -1, ignored: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """Checked int64 labels, shaped as `y_pred` without `axis`, and which of them count.

    A label that equals `ignored` becomes 0. Without `ignored`, the second result is None.
    """
    labels, wanted = as_tensor(y_true), list(y_pred.shape)
    classes = wanted.pop(axis)
    if labels.ndim == y_pred.ndim:
        with_unit_axis = list(y_pred.shape)
        with_unit_axis[axis] = 1
        if list(labels.shape) in ([*wanted, 1], with_unit_axis):
            labels = kernels.reshape(labels, tuple(wanted))
    elif 0 < labels.ndim < len(wanted) and all(n == 1 for n in (*labels.shape[1:], *wanted[1:])):
        labels = kernels.reshape(labels, (labels.shape[0], *wanted[1:]))  # For a map of 1x1.
    if list(labels.shape) != wanted:
        raise ValueError(
            f"{describe(owner)}: got labels of shape {tuple(labels.shape)} for outputs of shape "
            f"{tuple(y_pred.shape)}, expected {tuple(wanted)}: one class index for each sample. "
            "For one-hot targets, use the variant without 'sparse'."
        )
    counted = None
    if ignored is not None:
        labels, counted = without_label(labels, ignored)
    fix = f"Number the classes from 0, and give the last layer a unit for each (it has {classes})."
    if ignored is None:
        fix += " To leave out a label such as -100, pass it as the loss's ignore_class."
    return checked_ids(labels, classes, describe(owner), "label", fix), counted


def weights_for(owner: object, values: Tensor, weights: Any, what: str = "sample_weight") -> Tensor:
    """`weights` in the shape and dtype of `values`. They go with the leading axes."""
    weights = as_tensor(weights, kernels.dtype(values))
    shape = given = tuple(weights.shape)
    while len(shape) > values.ndim and shape[-1] == 1:
        shape = shape[:-1]
    if shape and not values.ndim:
        greatest = kernels.reduce("max", weights, tuple(range(weights.ndim)), False)
        check(
            kernels.binary("equal", weights, greatest),
            f"{describe(owner)} gives one number for the whole batch, so {what} cannot tell the "
            "samples apart. Return a value for each sample, by reducing over axis=-1 only.",
        )
        return greatest
    shape += (1,) * (values.ndim - len(shape))
    if len(shape) > values.ndim or any(
        not sizes.may_broadcast(m, n) for m, n in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(
            f"{describe(owner)}: got {what} of shape {given} for values of shape "
            f"{tuple(values.shape)}, expected that shape or its leading axes."
        )
    return kernels.broadcast_to(kernels.reshape(weights, shape), tuple(values.shape))


def is_by_element(y_true: Tensor, y_pred: Tensor) -> bool:
    """Whether the last axis has samples or masked steps, which must not be averaged as features."""
    if y_true.ndim != y_pred.ndim:
        return False
    mask = tags.mask_of(y_pred)
    return y_pred.ndim == 1 or (mask is not None and mask.ndim == y_pred.ndim)


def _adds_unit_axis(mask: Tensor, values: Tensor) -> bool:
    if mask.ndim != values.ndim + 1 or not values.ndim or sizes.is_free(mask.shape[-1]):
        return False
    return mask.shape[-1] == 1


def mask_for(values: Tensor, y_pred: Any) -> Tensor | None:
    """Which of `values` count, by their own mask and that of the outputs that they came from."""
    masks = [
        kernels.cast(weights_for("A masked output", values, mask, "a mask"), "bool")
        for mask in (tags.mask_of(values), tags.mask_of(y_pred))
        if mask is not None and (mask.ndim <= values.ndim or _adds_unit_axis(mask, values))
    ]
    return kernels.binary("logical_and", *masks) if len(masks) == 2 else (masks or [None])[0]


def spares_first_axis(axis: Any, x: Any) -> bool:
    """Whether reducing `x` over `axis` leaves a value for each row."""
    rank = getattr(x, "ndim", 0)
    return rank > 1 and axis is not None and all(one % rank for one in nest.flatten(axis))
