"""Helpers for arrays on the host."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import checks, dtypes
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
    """One-hot rows for class indices. A trailing axis of size 1 is dropped first.

    >>> kerasish.utils.to_categorical([0, 2]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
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


def _as_numbers(steps: np.ndarray, position: int | None, dtype: DType) -> np.ndarray:
    if steps.dtype.kind not in "OSU":
        return steps
    with suppress(TypeError, ValueError, OverflowError):
        are_whole = np.dtype(dtype or int).kind != "f" and all(
            float(x).is_integer() for x in steps.flat
        )
        return steps.astype("int64" if are_whole else "float64")
    where = "as value" if position is None else f"at index {position}"
    raise ValueError(
        f"pad_sequences: got {steps.tolist()!r:.60} {where}, expected numbers. For strings, pass "
        "dtype=object."
    )


def _dtype_for(parts: list[np.ndarray], dtype: DType) -> DType:
    """`dtype` if it holds the values. For None, the first of the usual ones that does."""
    kinds = {part.dtype for part in parts}
    groups = [np.concatenate([x.ravel() for x in parts if x.dtype == kind]) for kind in kinds]

    def lost_in(candidate: DType) -> list[Any]:
        lost = []
        for values in groups:
            with np.errstate(all="ignore"):
                cast = values.astype(candidate)
            # Floats may round, as they do everywhere, but whole numbers that may be ids do not.
            rounds = cast.dtype.kind in "fc" and (dtype or values.dtype.kind in "fc")
            lost += list(
                values[np.isinf(cast) > np.isinf(values) if rounds else cast != values][:1]
            )
        return lost

    # A large float is always whole, so int64 is only for integers.
    are_integers = all(part.dtype.kind in "biu" for part in parts[:-1])
    usual = ["int32", *["int64", "uint64"] * are_integers, dtypes.floatx(), "float64"]
    for candidate in [dtype] if dtype else usual:
        if not (lost := lost_in(candidate)):
            return candidate
    raise ValueError(
        f"pad_sequences: {np.dtype(candidate)} cannot hold the value {lost[0]}. Pass another "
        "dtype, or leave it out."
    )


@checks.known_keywords
def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: DType = None,
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> np.ndarray:
    """Pads or cuts sequences to one length, and gives them as the rows of an array.

    Args:
        sequences: Lists or arrays, whose steps all have one shape.
        maxlen: That length. By default, the longest sequence's.
        dtype: By default int32, as in Keras, or int64 or floats if that would change a value.
        padding: Where `value` is added: "pre" or "post".
        truncating: Which end of a longer sequence is dropped: "pre" or "post".
        value: What to pad with. A string needs `dtype=object`.

    >>> kerasish.utils.pad_sequences([[1], [2, 3, 4]], maxlen=2).tolist()
    [[0, 1], [3, 4]]
    """
    owner, ends = "pad_sequences", ("pre", "post")
    pads_before = checks.choice(owner, "padding", padding, ends) == "pre"
    cuts_before = checks.choice(owner, "truncating", truncating, ends) == "pre"
    rows, kind = _as_sequences(sequences), np.dtype(dtype or "int32").kind
    maxlen = max(map(len, rows), default=0) if maxlen is None else maxlen
    maxlen = checks.integer(owner, "maxlen", maxlen, least=0)
    is_text = kind in "OSU"
    if isinstance(value, str) and not is_text:
        raise checks.refuse(owner, "value", value, "a number", "For strings, pass dtype=object.")
    step_shape = next((as_array(row[:1]).shape[1:] for row in rows if len(row)), ())
    parts, lengths = [], np.array([min(len(row), maxlen) for row in rows], int)
    for position in np.flatnonzero(lengths).tolist():
        row, length = rows[position], lengths[position]
        kept = row[len(row) - length :] if cuts_before else row[:length]
        kept = np.asarray(kept, object) if kind == "O" else as_array(kept)
        if kept.shape[1:] != step_shape:
            raise ValueError(
                f"{owner}: got steps of shape {kept.shape[1:]} at index {position}, "
                f"expected {step_shape}, as in the first sequence."
            )
        parts.append(kept if is_text else _as_numbers(kept, position, dtype))
    if not is_text:
        dtype = _dtype_for([*parts, _as_numbers(np.asarray(value), None, dtype)], dtype)
    # Strings are gathered as objects, since their width is not known yet.
    padded = np.full((len(rows), maxlen, *step_shape), value, object if is_text else dtype)
    for position, kept in zip(np.flatnonzero(lengths).tolist(), parts, strict=True):
        padded[position, slice(-len(kept), None) if pads_before else slice(len(kept))] = kept
    result = padded.astype(dtype, copy=False)
    if kind in "SU" and (cut := result != padded.astype(kind)).any():
        raise ValueError(
            f"{owner}: {result.dtype} would cut {padded[cut][0]!r}. Pass dtype=object."
        )
    return result
