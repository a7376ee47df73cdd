"""Strings inside a model.

No backend has them, so they stay NumPy object arrays. Bytes among them are left to the layer that
knows their encoding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np


def is_text(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "OSUT"


def _is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or (type(item) is float and item != item)


def _leaves(value: Any) -> Iterator[Any]:
    # A frame, a series, or TensorFlow's strings.
    if hasattr(value, "to_numpy") or getattr(getattr(value, "dtype", None), "name", "") == "string":
        value = np.asarray(value)
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif is_text(value):
        yield from value.flat
    else:
        yield value


def holds_text(value: Any) -> bool:
    """Whether the first item that is not a missing value is a string."""
    return isinstance(next((x for x in _leaves(value) if not _is_missing(x)), None), str | bytes)


def as_text(value: Any) -> np.ndarray | None:
    """`value` as an object array of strings, or None if it does not hold text."""
    if hasattr(value, "traced_strings"):  # It stands for strings in a trace.
        return value
    if is_text(value) and not value.size:
        return value.astype(object)
    if not holds_text(value):
        return None
    array = np.array(value, object)
    if all(issubclass(kind, str | bytes) for kind in set(map(type, array.flat))):
        return array
    index, item = next(x for x in np.ndenumerate(array) if not isinstance(x[1], str | bytes))
    if _is_missing(item):
        fix = "Fill missing values, for example with ''."
    elif isinstance(item, list | tuple | np.ndarray):
        fix = "Pad the rows to one length with ''."
    else:
        fix = "Pass columns of text and of numbers as separate inputs, as in dict(frame)."
    raise ValueError(
        f"Got {item!r:.60} at index {list(index)} among strings, expected a string. {fix}"
    )
