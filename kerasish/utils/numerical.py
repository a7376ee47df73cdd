"""Helpers for arrays on the host."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.errors import warn
from kerasish.base.types import DType
from kerasish.graph.symbol import is_symbol
from kerasish.tensors.convert import as_array, numeric_array


def _is_host_data(x: object) -> bool:
    # `ops.is_tensor` is asked last, since it starts the backend.
    is_plain = isinstance(x, np.ndarray | np.generic | list | tuple | int)
    return is_plain or not (is_symbol(x) or ops.is_tensor(x))


def _numbers(x: Any, what: str) -> np.ndarray:
    array = as_array(x)
    if array.dtype.kind in "OSU":  # As a column of a table, or a parsed file, often is.
        with suppress(TypeError, ValueError):
            array = array.astype("float64")
    return numeric_array(array, what)


def to_categorical(x: Any, num_classes: int | None = None, dtype: DType = "float32") -> Any:
    """One-hot rows for class indices. A trailing axis of size 1 is dropped first."""
    if num_classes or is_symbol(x):
        num_classes = checks.integer("to_categorical", "num_classes", num_classes)
    labels: Any = x if is_symbol(x) else _numbers(x, "class indices")
    labels = labels[..., 0] if len(labels.shape) > 1 and labels.shape[-1] == 1 else labels
    count = num_classes or int(labels[np.isfinite(labels)].max(initial=0)) + 1
    if is_symbol(x):
        return ops.one_hot(labels, count, dtype=dtype)
    wrong = labels[(labels != np.floor(labels * 1.0)) | (labels < 0) | (labels >= count)]
    if wrong.size:
        raise ValueError(
            f"to_categorical: got the label {wrong[0]}, "
            f"expected a whole number from 0 to {count - 1}."
        )
    rows = (labels[..., None] == np.arange(count)).astype(dtype)
    return rows if _is_host_data(x) else ops.convert_to_tensor(rows, dtype)


def normalize(x: Any, axis: int | None = -1, order: int = 2) -> Any:
    """Scales `x` to a norm of 1 along `axis`. Zeros stay zeros."""
    if not _is_host_data(x):
        return ops.normalize(x, axis=axis, order=order)
    x = _numbers(x, "the values to normalize")
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norms == 0, 1, norms)


def _as_sequences(sequences: Iterable[Any]) -> list[Any]:
    rows = list(sequences)
    for position, row in enumerate(rows):
        if isinstance(row, str) or not hasattr(row, "__len__"):
            fix = "Turn text into ids first" if isinstance(row, str) else "For one, pass [sequence]"
            raise ValueError(
                f"pad_sequences: got {row!r:.60} at index {position}, expected a sequence. {fix}."
            )
    return rows


@checks.known_keywords
def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: DType = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> np.ndarray:
    """Pads or cuts sequences to one length, and gives them as the rows of an array.

    Args:
        maxlen: That length. By default, the longest sequence's.
        padding: Where `value` is added: "pre" or "post".
        truncating: Which end of a longer sequence is dropped: "pre" or "post".
    """
    owner, ends = "pad_sequences", ("pre", "post")
    pads_before = checks.choice(owner, "padding", padding, ends) == "pre"
    cuts_before = checks.choice(owner, "truncating", truncating, ends) == "pre"
    rows, kind = _as_sequences(sequences), np.dtype(dtype).kind
    maxlen = max(map(len, rows), default=0) if maxlen is None else maxlen
    maxlen = checks.integer(owner, "maxlen", maxlen, least=0)
    if isinstance(value, str) and kind not in "OSU":
        raise checks.refuse(owner, "value", value, "a number", "For strings, pass dtype=object.")
    step_shape = next((as_array(row[:1]).shape[1:] for row in rows if len(row)), ())
    # Strings are gathered as objects, since their width is not known yet.
    padded = np.full((len(rows), maxlen, *step_shape), value, object if kind in "SU" else dtype)
    changed = None
    for position, row in enumerate(rows):
        if not (length := min(len(row), maxlen)):
            continue
        kept = row[len(row) - length :] if cuts_before else row[:length]
        kept = np.asarray(kept, object) if kind == "O" else as_array(kept)
        if kept.shape[1:] != step_shape:
            raise ValueError(
                f"{owner}: got steps of shape {kept.shape[1:]} at index {position}, "
                f"expected {step_shape}, as in the first sequence."
            )
        place = padded[position, -length:] if pads_before else padded[position, :length]
        try:
            place[...] = kept
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{owner}: got {row!r:.60} at index {position}, expected numbers. "
                "For strings, pass dtype=object."
            ) from error
        if changed is None and kind in "iu" and kept.dtype.kind in "fiu" and (place != kept).any():
            changed = kept[place != kept][0]
    if changed is not None:
        warn(
            f"{owner}: {padded.dtype} cannot hold values such as {changed}, so they were changed. "
            "Pass another dtype, such as 'float32'."
        )
    return padded.astype(dtype, copy=False)
