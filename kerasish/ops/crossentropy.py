"""Cross-entropies. After a softmax or a sigmoid they are computed from its logits."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.errors import warn
from kerasish.base.settings import epsilon
from kerasish.base.sizes import is_empty
from kerasish.base.types import Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions, shaping
from kerasish.ops.arguments import checked_ids, one_axis
from kerasish.tensors.convert import as_tensor

__all__ = ["binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"]


def known_logits(owner: str, output: Tensor, activation: str, from_logits: bool) -> Tensor | None:
    """The logits of `output`, or None if there are only probabilities."""
    logits = tags.logits_of(output, activation)
    if not from_logits:
        return logits
    if logits is None:
        return output
    warn(
        f"{owner}: got from_logits=True, but the output comes from a {activation.split()[0]}. The "
        "loss uses the logits behind it. Remove the activation, or pass from_logits=False."
    )
    return logits


def check_probabilities(owner: str, outputs: Tensor, fix: str, most: float = 1) -> None:
    """Clipping more than rounding errors would lose the outputs' order and their gradient."""
    message = f"{owner}: got outputs outside 0 to 1, expected probabilities. {fix}"
    if not values_are_readable():
        check(~((outputs < -1e-3) | (outputs > most + 1e-3)), message)
    elif not is_empty(outputs):
        least, greatest = kernels.extremes(outputs)
        if least < -1e-3 or greatest > most + 1e-3:
            raise ValueError(message)


def clipped(owner: str, probabilities: Tensor, axis: int | None = None) -> Tensor:
    """Kept away from 0 and 1, after normalising along `axis`."""
    fix = "End the model with a softmax or sigmoid, or pass from_logits=True."
    check_probabilities(owner, probabilities, fix, most=1 if axis is None else math.inf)
    if axis is not None:
        totals = reductions.sum(probabilities, axis, keepdims=True)
        # A padded row may be all zeros, and 0 / 0 would reach the gradient through its mask.
        probabilities = elementwise.divide_no_nan(probabilities, totals)
    return kernels.clip(probabilities, epsilon(), 1 - epsilon())


def log_probabilities(owner: str, output: Tensor, axis: int, from_logits: bool) -> Tensor:
    """`axis` is not negative."""
    if output.shape[axis] == 1:
        raise ValueError(f"{owner}: with one unit the loss is always 0. Use binary_crossentropy.")
    logits = known_logits(owner, output, f"softmax {axis}", from_logits)
    if logits is None:
        return elementwise.log(clipped(owner, output, axis))
    return kernels.log_softmax(logits, axis)


def _dense_pair(owner: str, target: Any, output: Any) -> tuple[Tensor, Tensor]:
    output = wide_float(output)
    target = as_tensor(target, kernels.dtype(output))
    if target.shape != output.shape:
        raise ValueError(
            f"{owner}: got a target of shape {tuple(target.shape)} for an output of shape "
            f"{tuple(output.shape)}, expected the same shape."
        )
    return target, output


@op
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    """`-target * log(p) - (1 - target) * log(1 - p)` for each element, with no mean taken.

    `p` is `output`, or with `from_logits` its sigmoid.
    """
    owner = "binary_crossentropy"
    target, output = _dense_pair(owner, target, output)
    logits = known_logits(owner, output, "sigmoid", from_logits)
    if logits is not None:
        return kernels.binary_cross_entropy(logits, target, False)
    p = clipped(owner, output)
    return elementwise.subtract((target - 1) * elementwise.log(1 - p), target * elementwise.log(p))


@op
def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """`-sum(target * log(p))` along `axis`, for a target that is a distribution.

    `p` is `output` scaled to a sum of 1, or with `from_logits` its softmax.
    """
    owner = "categorical_crossentropy"
    target, output = _dense_pair(owner, target, output)
    axis = one_axis(axis, output.ndim)
    return reductions.sum(-target * log_probabilities(owner, output, axis, from_logits), axis)


@op
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """`-log(p)` of each sample's target class, which is an index along `axis`.

    `p` is `output` scaled to a sum of 1, or with `from_logits` its softmax.

    >>> round(float(ops.sparse_categorical_crossentropy([1], [[0.5, 0.5]])[0]), 3)
    0.693
    """
    owner, target, output = "sparse_categorical_crossentropy", as_tensor(target), wide_float(output)
    axis = one_axis(axis, output.ndim)
    rest = (*output.shape[:axis], *output.shape[axis + 1 :])
    kept = (*rest[:axis], 1, *rest[axis:])
    if tuple(target.shape) not in (rest, kept, (*rest, 1)):
        raise ValueError(
            f"{owner}: got a target of shape {tuple(target.shape)} for an output of shape "
            f"{tuple(output.shape)}, expected {rest}: one class index for each sample."
        )
    labels = checked_ids(target, output.shape[axis], owner, "label", "Number the classes from 0.")
    log_p = log_probabilities(owner, output, axis, from_logits)
    picked = kernels.take_along_axis(log_p, kernels.reshape(labels, kept), axis)
    return shaping.reshape(-picked, rest)
