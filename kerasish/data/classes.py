"""Targets seen as classes: class weights, and classes that a split leaves out of training."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from kerasish.base import checks, nest
from kerasish.base.types import Nest
from kerasish.data.stored import Rows, Stored


def _class_indices(y: np.ndarray) -> np.ndarray:
    """From one-hot rows, or from labels with or without a trailing axis."""
    if y.ndim > 1:
        return y[..., 0] if y.shape[-1] == 1 else y.argmax(-1)
    return y


def _is_whole(label: Any) -> bool:
    """The keys may come from `np.unique` of float or bool targets."""
    return isinstance(label, Real | np.bool_) and float(label).is_integer()


def weights_by_class(
    y: Nest, class_weight: Mapping[int, float], sample_weight: Nest, sparse: bool = False
) -> Any:
    """Each sample's weight: its class's, or 1 for a class not listed, times its `sample_weight`.

    With `sparse`, the targets are known to be labels, and not one-hot rows.
    """
    if not isinstance(class_weight, Mapping) or not all(map(_is_whole, class_weight)):
        fix = "For an array of weights, pass dict(enumerate(weights))."
        raise checks.refuse(
            "fit", "class_weight", class_weight, "a dict from class index to weight", fix
        )
    targets = nest.flatten(y)
    if y is None or len(targets) != 1:
        raise ValueError(
            "fit: class_weight needs exactly one array of targets. For several outputs, pass a "
            "sample_weight for each."
        )
    target, given = targets[0], nest.flatten(sample_weight)[0]
    if isinstance(target, Stored) or isinstance(given, Stored):

        def read(rows: Rows) -> np.ndarray:
            own = None if given is None else given[rows]
            return weights_by_class(target[rows], class_weight, own, sparse)

        return Stored(target, read)
    is_wide = target.ndim > 1 and target.shape[-1] > 1
    if is_wide and (sparse or target.max() > 1):
        labels = target  # A label for each step or pixel.
    else:
        if is_wide and ((target == 1).sum(-1) > 1).any():
            raise ValueError(
                "fit: got class_weight, and rows of y that have several labels, expected one class "
                "for each. Pass a sample_weight, or weigh the labels in the loss."
            )
        labels = _class_indices(target)
    if labels.dtype.kind == "f" and (fractional := labels[labels != np.floor(labels)]).size:
        raise ValueError(
            f"fit: got the label {fractional[0]:g} with class_weight, expected a whole number."
        )
    weights = np.ones(labels.shape, "float32")
    for label, weight in class_weight.items():
        weights[labels == label] = checks.number("fit", f"class_weight[{label}]", weight)
    if given is not None:
        given = given[..., 0] if given.ndim > weights.ndim and given.shape[-1] == 1 else given
        weights = (weights.T * given.T).T
    return weights


def _looks_like_classes(y: np.ndarray) -> bool:
    head = y[:256]
    if y.ndim == 2 and y.shape[1] > 1:
        return bool(np.isin(head, (0, 1)).all() and (head.sum(1) == 1).all())
    return y.size == len(y) and (
        y.dtype.kind != "f" or bool((np.isfinite(y) & (y == np.floor(y))).all())
    )


def _classes_in(y: np.ndarray | Stored) -> set[int] | None:
    """None if the targets are not classes. They are read a block at a time."""
    found: set[int] = set()
    rows = max(1, 65536 * len(y) // y.size)
    for start in range(0, len(y), rows):
        if not _looks_like_classes(block := y[start : start + rows]):
            return None
        found.update(map(int, np.unique(_class_indices(block))))
    return found


def unseen_classes(training: np.ndarray | Stored, validation: np.ndarray | Stored) -> list[int]:
    """The classes that only `validation` has."""
    if (held_out := _classes_in(validation)) is None or (seen := _classes_in(training)) is None:
        return []
    return sorted(held_out - seen)
