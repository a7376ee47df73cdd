"""A preprocessing layer's input on the host, as exact numbers or strings."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, text
from kerasish.base.errors import describe
from kerasish.data import frames
from kerasish.graph.dry_run import is_dry_run
from kerasish.tensors.convert import as_array, numeric_array


def on_host(layer: object, value: Any) -> np.ndarray:
    """Anything like an array, as an array of numbers or of strings."""
    if kernels.is_tensor(value):
        return as_array(value)
    try:
        if frames.is_table(value):
            value = frames.to_array(value, "its data", lambda: True)
        strings = text.as_text(value)
        return numeric_array(value, "its data") if strings is None else strings
    except ValueError as error:
        raise ValueError(f"{describe(layer)}: {error}") from None


def numbers(layer: object, array: np.ndarray) -> np.ndarray:
    if text.is_text(array):
        raise ValueError(
            f"{describe(layer)}: got strings, such as {array.item(0)!r:.60}, expected numbers. "
            "Convert them, or use a StringLookup."
        )
    return array


def refuse_any(layer: object, array: np.ndarray, bad: np.ndarray, expected: str) -> None:
    if bad.any():
        index = tuple(np.argwhere(bad)[0].tolist())
        raise ValueError(
            f"{describe(layer)}: got {array[index]} at index {list(index)}, expected {expected}"
        )


def finite_numbers(layer: object, array: np.ndarray) -> np.ndarray:
    bad = ~np.isfinite(numbers(layer, array))
    refuse_any(layer, array, bad, "finite numbers. Fill or drop missing values first.")
    return array


def integers(layer: object, array: np.ndarray) -> np.ndarray:
    """Floats are accepted only where they cannot be the result of rounding another integer."""
    if numbers(layer, array).dtype.kind in "iu":
        return array
    if array.dtype.kind == "f":
        refuse_any(layer, array, array != np.floor(array), "whole numbers.")
        refuse_any(
            layer,
            array,
            np.abs(array) >= dtypes.exact_range(array.dtype.name)[1],
            f"integers: {array.dtype} rounds ids of this size. Keep them as int64 from the start, "
            "and give the Input dtype='int64'.",
        )
    return array.astype("int64")


def strings(layer: object, array: np.ndarray, encoding: str) -> np.ndarray:
    """An object array of plain `str`."""
    if not text.is_text(array):
        if array.size and not is_dry_run():  # A shape alone is found on zeros.
            raise ValueError(
                f"{describe(layer)}: got numbers, such as {array.item(0)}, expected strings. "
                "For integer categories, use an IntegerLookup."
            )
        return np.full(array.shape, "", object)
    try:
        items = [x.decode(encoding) if isinstance(x, bytes) else str(x) for x in array.flat]
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{describe(layer)}: got the bytes {error.object!r:.60}, expected {encoding} text. "
            "Pass their encoding as encoding=, or decode them first."
        ) from None
    return np.array(items, object).reshape(array.shape)
