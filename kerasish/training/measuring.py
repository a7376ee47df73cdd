"""Hands a batch to a compiled metric, without the targets that the loss leaves out."""

import math
from typing import Any

from kerasish import metrics, ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import call_user_code
from kerasish.losses import left_out
from kerasish.losses.alignment import IGNORED_BY_CONVENTION
from kerasish.losses.loss import Loss
from kerasish.metrics.metric import Metric
from kerasish.metrics.subsets import both, kept_parts
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor


def _with_classes_last(loss: Loss | None, metric: Metric, y_pred: Tensor) -> Tensor:
    """For a metric that has no `axis` of its own to say where they are."""
    axis = -1 if loss is None or y_pred.ndim < 3 else loss._kerasish_class_axis
    if axis in (-1, y_pred.ndim - 1) or not metric._kerasish_has_classes_last:
        return y_pred
    return tags.with_mask(ops.moveaxis(y_pred, axis, -1), tags.mask_of(y_pred))


def _not_ignored(loss: Loss | None, metric: Metric, y: Tensor, y_pred: Tensor) -> Tensor | None:
    label = None if loss is None else loss._kerasish_ignored_label
    is_unknown = loss is None or not loss._kerasish_is_known
    if label is None and is_unknown and metric._kerasish_reads == "labels":
        label = IGNORED_BY_CONVENTION  # It would be refused as a class.
    if label is None or y.shape == y_pred.shape:
        return None
    counted = ops.cast(y, "float64") != label
    if y.ndim == y_pred.ndim:
        axis = -1 if y.shape[-1] == 1 or loss is None else loss._kerasish_class_axis
        return ops.squeeze(counted, axis)
    return counted


def _not_missing(y: Tensor, flags: Tensor | None) -> Tensor | None:
    """False where a target is not finite, and `flags` leave it out."""
    if flags is None or left_out.spread(flags, y) is None or not flags.ndim:
        return None
    is_finite = ops.isfinite(y)
    if y.ndim > flags.ndim:
        is_finite = ops.all(is_finite, tuple(range(flags.ndim, y.ndim)))
    return flags | is_finite


def _update(metric: Metric, y: Nest, y_pred: Tensor, weights: Any) -> None:
    keywords = {} if weights is None else {"sample_weight": weights}
    if is_built_in(type(metric)):
        metric.update_state(y, y_pred, **keywords)
    else:
        call_user_code(metric.update_state, y, y_pred, **keywords)


def _update_with_parts(
    metric: Metric, kept: Tensor, y: Tensor, y_pred: Tensor, weights: Any, unit: float
) -> None:
    """A function that gives one number for a part counts `unit` for each position in it."""
    if kept.shape != y_pred.shape[: kept.ndim]:
        raise ValueError(
            f"{describe(metric)}: cannot leave out targets of shape {tuple(y.shape)} from outputs "
            f"of shape {tuple(y_pred.shape)}. Put the classes in the outputs' last axis."
        )
    weights = None if weights is None else as_tensor(weights)
    for size, (truth, outputs, own) in kept_parts(kept, y, y_pred, weights):
        if isinstance(metric, metrics.MeanMetricWrapper) and is_built_in(type(metric)):
            metric._kerasish_measure(truth, outputs, own, size * unit)
        else:
            _update(metric, truth, outputs, own)


def measure(
    metric: Metric, loss: Loss | None, y: Nest, y_pred: Tensor, weights: Any, is_weighted: bool
) -> None:
    """Ignored labels never count. Nor does a NaN that is masked or has a weight of 0."""
    given = weights if is_weighted else None
    if not (hasattr(y, "shape") and y_pred.ndim):
        return _update(metric, y, y_pred, given)
    y_pred = _with_classes_last(loss, metric, y_pred)
    target, mask = as_tensor(y), tags.mask_of(y_pred)
    heeds_mask = metric._kerasish_heeds_mask(y_pred)
    counted = _not_ignored(loss, metric, target, y_pred)
    # All processes must go the same way, whatever their own rows hold.
    looks_for_gaps = (weights is not None or (mask is not None and not heeds_mask)) and (
        left_out.may_hold_gaps(target)
        if not batch.is_divided()
        else kernels.dtype(target) in dtypes.FLOATS
    )
    kept = counted
    if looks_for_gaps:
        for flags in None if weights is None else left_out.weighing(weights), mask:
            kept = both(kept, _not_missing(target, flags))
    if kept is None:
        return _update(metric, y, y_pred, given)
    if kept.ndim == y_pred.ndim > 1 and not getattr(metric, "_elementwise", True):
        kept = ops.all(kept, -1)
    if heeds_mask:
        return _update(metric, y, tags.with_mask(y_pred, both(mask, kept)), given)
    if counted is None and context.tracer is not None:  # A program's shapes are fixed.
        return _update(metric, y, y_pred, given)
    unit = 1 / math.prod(kept.shape[1:]) if counted is None else 1
    kept, y, y_pred, given = batch.whole_batch(describe(metric), (kept, target, y_pred, given))
    with batch.undivided():
        if counted is None and ops.all(kept):
            return _update(metric, y, y_pred, given)
        _update_with_parts(metric, both(kept, tags.mask_of(y_pred)), y, y_pred, given, unit)
