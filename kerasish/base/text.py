"""Strings inside a model. No backend has them, so they stay NumPy object arrays of `str`."""

from typing import Any

import numpy as np


def is_text(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "OSUT"


def as_text(value: Any) -> np.ndarray | None:
    """`value` as an object array of `str`, or None if it does not start with a string."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, str | bytes):
        first = np.asarray(first) if hasattr(first, "to_numpy") else first
        if not is_text(first) or not first.size or not isinstance(first.flat[0], str | bytes):
            return None
    array = np.array(value, object)
    for position, item in enumerate(array.flat):
        if isinstance(item, bytes):
            array.flat[position] = item.decode("utf-8", "replace")
        elif not isinstance(item, str):
            index = tuple(map(int, np.unravel_index(position, array.shape)))
            raise ValueError(
                f"Got {item!r:.60} at index {index} among strings, expected a string. "
                "Fill missing values with '', and give each row the same length."
            )
    return array
