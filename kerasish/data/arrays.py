"""Batches from arrays in memory or on disk."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, fast_paths, nest, text
from kerasish.base.types import Nest, Tensor
from kerasish.data import frames
from kerasish.data.batch import pack_x_y_sample_weight
from kerasish.data.foreign import is_a
from kerasish.data.resident import Resident
from kerasish.data.stored import Rows, Stored, is_stored
from kerasish.data.unread import Marks, Unread, mark_of
from kerasish.tensors.convert import as_array, numeric_array

# Small batches are gathered and converted many at a time, within a size that stays in cache.
_CHUNK_BYTES = 2 << 20
# From this size the backend gathers a batch. Below it no thread starts, so the process can fork.
_LARGE_BATCH_BYTES = 256 << 10
_MOST_COLUMNS = 100
_MARKED_ROWS = 4  # Of an array on disk.


def _are_unlike_columns(items: Sequence[Any]) -> bool:
    """Whether some are columns of strings and others are not, so that they are not rows."""
    return (
        len(items) <= _MOST_COLUMNS
        and all(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in items)
        and len(set(map(text.holds_text, items))) > 1
    )


def is_plain_list(value: Nest) -> bool:
    """Whether `value` is an array written as lists of numbers or strings."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if first is value:
        return False
    if first is None:  # A missing string, or an input that is left out.
        return any(isinstance(item, str | bytes) for item in value)
    return isinstance(first, Number | str | bytes | np.generic) and not _are_unlike_columns(value)


def _in_memory(value: Any, label: str, takes_text: Callable[[], bool]) -> np.ndarray:
    if isinstance(value, str | bytes) and takes_text():
        raise TypeError(
            f"Got one string as {label}, expected a string for each sample. Put it in a list."
        )
    if frames.holds_frame(value, frames.is_table):  # A list of them is one of rows.
        value = frames.to_arrays(value, label, takes_text)
    if isinstance(value, Iterator) or not (
        isinstance(value, list | tuple) or hasattr(value, "__array__")
    ):
        fix = " If it makes batches, call it and pass the result as x." if callable(value) else ""
        raise TypeError(
            f"Got {type(value).__name__} as {label}, expected an array, a tensor, a list of "
            f"numbers, or a list or dict of those.{fix}"
        )
    is_backends = kernels.is_tensor(value) and not isinstance(value, np.ndarray)
    if not is_backends and text.holds_text(value) and takes_text():
        try:
            return np.asarray(text.as_text(value))
        except ValueError as error:
            raise ValueError(f"In {label}: {error}") from None
    return numeric_array(as_array(value) if is_backends else value, label)


def _one_array(value: Any, label: str, takes_text: Callable[[], bool]) -> np.ndarray | Stored:
    array: np.ndarray | Stored
    if is_a(value, "h5py", "Dataset") and (not value or value.shape is None):
        raise ValueError(f"Got an HDF5 dataset as {label} that is closed or empty, expected rows.")
    if is_stored(value):
        array = Stored(value)
        if array.ndim and array.size:
            _in_memory(array[:1], label, takes_text)
    else:
        array = _in_memory(value, label, takes_text)
    if not array.ndim:
        raise ValueError(
            f"Got a single number as {label}, expected an array with a row for each sample."
        )
    if not array.size:
        raise ValueError(f"Got an empty array of shape {array.shape} as {label}, expected samples.")
    return array


def to_arrays(
    structure: Nest, name: str, single: bool = False, takes_text: Callable[[], bool] = bool
) -> Nest:
    """`structure` with a checked array at each leaf. An array is not copied.

    With `single`, one array is expected, so a longer list is its rows. Strings are refused
    unless `takes_text()`.
    """
    if structure is None:
        return None
    if isinstance(structure, list | tuple):
        if (
            not structure
            or is_plain_list(structure)
            or (single and len(structure) > 1 and _are_rows(structure))
        ):
            return _one_array(structure, name, takes_text)
        items = [
            to_arrays(item, f"{name}[{i}]", False, takes_text) for i, item in enumerate(structure)
        ]
        return nest.like(structure, items)
    if isinstance(structure, dict) and not is_stored(structure):  # SciPy's DOK matrix is a dict.
        return {
            key: to_arrays(item, f"{name}[{key!r}]", False, takes_text)
            for key, item in structure.items()
        }
    return _one_array(structure, name, takes_text)


def _are_rows(items: Sequence[Any]) -> bool:
    return not any(isinstance(item, dict) or item is None for item in items)


def _part(array: Any, rows: slice) -> Any:
    return array.part(rows) if isinstance(array, Stored) else None if array is None else array[rows]


class Arrays:
    """Inputs, targets and sample weights that have the same number of rows.

    Args:
        keep_float64: Whether float64 arrays give float64 batches. Otherwise floats give `floatx()`.
    """

    def __init__(self, x: Nest, y: Nest, sample_weight: Nest, keep_float64: bool = False) -> None:
        self.x, self.y, self.sample_weight, self.keep_float64 = x, y, sample_weight, keep_float64
        lengths = {
            name + "".join(f"[{key!r}]" for key in path): len(array)
            for name, part in {"x": x, "y": y, "sample_weight": sample_weight}.items()
            for path, array in zip(nest.paths(part), nest.flatten(part), strict=True)
            if array is not None
        }
        if not any(label.startswith("x") for label in lengths):
            raise ValueError(
                f"Got x={x!r}, expected the inputs: an array, or a list or dict of arrays."
            )
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{label} has {length}" for label, length in lengths.items())
            raise ValueError(
                f"Got arrays of unequal length: {counts} rows. "
                "Expected the same number of samples in each."
            )
        self.rows = next(iter(lengths.values()))

    def part(self, rows: slice) -> "Arrays":
        parts = self.x, self.y, self.sample_weight
        x, y, weights = nest.map_leaves(lambda array: _part(array, rows), parts)
        return Arrays(x, y, weights, self.keep_float64)

    def batch_count(self, batch_size: int) -> int:
        return -(-self.rows // batch_size)

    def _batch_dtype(self, array: np.ndarray) -> np.dtype:
        if array.dtype.kind != "f":
            return array.dtype.newbyteorder("=")
        wide = dtypes.floatx() == "float64" or (self.keep_float64 and array.itemsize >= 8)
        return np.dtype("float64" if wide else "float32")

    def _chunk(self, array: np.ndarray | Stored, rows: Rows, batch_size: int) -> Tensor:
        """Always a copy: a layer that works in place must not reach the user's array."""
        if isinstance(array, Stored):
            array = array[rows]
            if text.is_text(array):
                return array.astype(object)
            return kernels.from_numpy(np.asarray(array, self._batch_dtype(array), order="C"))
        if text.is_text(array):
            return np.array(array[rows])
        dtype = self._batch_dtype(array)
        if isinstance(rows, slice):
            return kernels.from_numpy(np.array(array[rows], dtype, order="C"))
        # `take` is faster, but would first copy a whole array that is not contiguous.
        is_dense = array.flags.c_contiguous and array.flags.aligned
        is_large = batch_size * array.nbytes >= _LARGE_BATCH_BYTES * len(array)
        if is_dense and is_large and array.dtype == dtype == "float32":
            return kernels.from_numpy_rows(array, np.array(rows, "int64"))
        picked = array.take(rows, 0) if is_dense else array[rows]
        return kernels.from_numpy(np.asarray(picked, dtype, order="C"))

    def batches(
        self,
        batch_size: int,
        order: np.ndarray | None = None,
        skip: int = 0,
        resident: Resident | None = None,
    ) -> Iterator[tuple[Nest, int]]:
        """The rows in `order`, but for `skip` batches. Each comes with its number of rows."""
        template = pack_x_y_sample_weight(self.x, self.y, self.sample_weight)
        arrays = nest.flatten(template)
        is_flat = isinstance(template, tuple) and not any(
            isinstance(p, nest.NESTS) for p in template
        )
        span, count = batch_size, self.rows if order is None else len(order)
        if fast_paths.enabled and not any(isinstance(array, Stored) for array in arrays):
            row_bytes = sum(array.nbytes for array in arrays if array is not None) // self.rows
            span *= max(1, min(_CHUNK_BYTES // (row_bytes * batch_size), 256))
        kept = resident.of(arrays, partial(self._chunk, batch_size=0)) if resident else {}
        if kept:
            places = kernels.from_numpy(np.arange(count) if order is None else np.array(order))
        for start in range(skip * batch_size, count, span):
            stop = min(start + span, count)
            rows = slice(start, stop) if order is None else order[start:stop]
            sizes = [min(batch_size, stop - first) for first in range(start, stop, batch_size)]
            columns = [
                kernels.split(kernels.index(kept[id(array)], (places[start:stop],)), sizes, 0)
                if id(array) in kept
                else self._split(array, rows, sizes)
                for array in arrays
            ]
            for leaves, size in zip(zip(*columns, strict=True), sizes, strict=True):
                yield leaves if is_flat else nest.pack(template, leaves), size

    def unread(
        self, batch_size: int, order: np.ndarray, skip: int = 0
    ) -> Iterator[tuple[Nest, int]]:
        """As `batches`, for a process that needs only some rows of each."""
        template = pack_x_y_sample_weight(self.x, self.y, self.sample_weight)
        arrays = nest.flatten(template)

        def load(rows: np.ndarray) -> Nest:
            leaves = [x if x is None else self._chunk(x, rows, len(rows)) for x in arrays]
            return nest.pack(template, leaves)

        for start in range(skip * batch_size, len(order), batch_size):
            yield Unread(rows := order[start : start + batch_size], load), len(rows)

    def marks(self) -> Marks | None:
        """Checksums of all that is in memory, and of a few rows of what is on disk."""

        def mark(array: np.ndarray | Stored) -> str:
            if isinstance(array, Stored):
                return mark_of(array[np.linspace(0, self.rows - 1, _MARKED_ROWS, dtype=int)])
            span = _CHUNK_BYTES * self.rows // array.nbytes + 1
            parts = [mark_of(array[start : start + span]) for start in range(0, self.rows, span)]
            return mark_of(np.array(parts))

        arrays = nest.flatten((self.x, self.y, self.sample_weight))
        return [str(self.rows), *(mark(array) for array in arrays if array is not None)]

    def as_batch(self) -> tuple[Nest, int]:
        return next(self.batches(self.rows))

    def _split(self, array: np.ndarray | Stored | None, rows: Rows, sizes: list[int]) -> Sequence:
        if array is None:
            return [None] * len(sizes)
        chunk = self._chunk(array, rows, sizes[0])
        if text.is_text(chunk):
            return np.split(chunk, np.cumsum(sizes[:-1], dtype=int))
        return kernels.split(chunk, sizes, 0) if len(sizes) > 1 else [chunk]
