"""Connectionist temporal classification: a loss for labels that are not aligned to frames."""

from typing import Any

from kerasish import ops
from kerasish.base.types import Tensor
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.losses.loss import FunctionLoss, family
from kerasish.tensors.convert import as_tensor


@family.register
@op
def ctc(y_true: Any, y_pred: Any) -> Tensor:
    """For `(batch, labels)` padded with 0, the blank, and `(batch, frames, classes)` logits.

    Masked frames are skipped.
    """
    labels, logits, mask = as_tensor(y_true), wide_float(y_pred), tags.mask_of(y_pred)
    if labels.ndim != 2 or logits.ndim != 3 or len(labels) != len(logits):
        raise ValueError(
            f"ctc: got labels of shape {tuple(labels.shape)} for outputs of shape "
            f"{tuple(logits.shape)}, expected (batch, labels) and (batch, frames, classes)."
        )
    used = labels != 0
    if ops.any(used[:, 1:] & ~used[:, :-1]):
        raise ValueError(
            "ctc: got a 0 before another label, expected 0 only as padding at the end. "
            "Class 0 is the blank: number the labels from 1, and pad with padding='post'."
        )
    if (behind_softmax := tags.logits_of(logits, "softmax 2")) is not None:
        logits = behind_softmax  # A second softmax would flatten the probabilities.
    frames = ops.full(len(labels), logits.shape[1], "int32")
    if mask is not None:
        frames, kept_first = ops.sum(mask, 1), ops.argsort(ops.cast(~mask, "int32"), 1)
        logits = ops.take_along_axis(logits, kept_first[..., None], 1)
    return ops.ctc_loss(labels, logits, ops.sum(used, 1), frames)


@family.register
class CTC(FunctionLoss, built_in=True):
    """Minus the log-probability of a sequence of labels, over all its alignments to the frames.

    It is for speech or handwriting, where nothing says which frame has which label. Class 0 is the
    blank, so labels start at 1. Masked frames are skipped.

    Shapes: `(batch, labels)` padded at the end with 0, and `(batch, frames, classes)` logits.

    >>> loss = kerasish.losses.CTC()([[1]], np.zeros((1, 2, 2)))  # 3 of the 4 paths spell it.
    >>> round(float(ops.exp(-loss)), 3)
    0.75
    """

    _function = ctc
    _elementwise = False
