"""Stages that work on row numbers, thousands at a time, so that only whole batches touch the data.

A block is an array of row numbers, with an item for each element: a number, or a batch of them.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data.dataset import elements
from kerasish.data.stored import Stored, is_stored

Blocks = Iterator[np.ndarray]
_BLOCK = 1 << 14


class Range:
    """The array of a `range`, which takes no memory."""

    def __init__(self, numbers: range, dtype: str) -> None:
        self.numbers, self.dtype, self.shape = numbers, np.dtype(dtype), (len(numbers),)
        for end in (numbers[0], numbers[-1]) if numbers and self.dtype.kind in "iu" else ():
            if not np.iinfo(dtype).min <= end <= np.iinfo(dtype).max:
                raise ValueError(f"Dataset.range: {dtype} cannot hold {end}. Widen output_type.")

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return (self.numbers.start + self.numbers.step * rows).astype(self.dtype)


def to_column(value: Any) -> Any:
    """A copy, as in `tf.data`, but for what is on disk or cannot change."""
    if is_stored(value):
        is_text = value.dtype.kind in "OS"  # Strings in HDF5 come as bytes of either kind.
        stored = Stored(value)
        return Stored(value, lambda rows: stored[rows].astype(object)) if is_text else stored
    if type(value) is np.ndarray and not value.flags.writeable and value.dtype.kind in "biuf":
        return value
    column = elements.to_leaf(value)
    if not isinstance(column, np.ndarray | None):
        raise TypeError(
            f"Got {type(value).__name__} {value!r:.60}, expected an array or a list, or a tuple "
            "or dict of those."
        )
    return column


def are_in_memory(columns: Nest) -> bool:
    leaves = [column for column in nest.flatten(columns) if column is not None]
    return bool(leaves) and all(type(column) is np.ndarray for column in leaves)


def in_sequence(count: int, skip: int) -> Blocks:
    return (np.arange(start, min(start + _BLOCK, count)) for start in range(skip, count, _BLOCK))


def cut(blocks: Iterable[np.ndarray], start: int, stop: int | None = None) -> Blocks:
    """Like `islice`, counting elements."""
    if stop is not None and stop <= start:
        return
    seen = 0
    for block in blocks:
        if len(part := block[max(start - seen, 0) : None if stop is None else stop - seen]):
            yield part
        seen += len(block)
        if stop is not None and seen >= stop:
            return


def shuffle(blocks: Iterable[np.ndarray], size: int, draws: np.random.Generator) -> Blocks:
    """Each row that comes takes a random place in a buffer, and pushes out the one there."""
    blocks, first, held = iter(blocks), [np.arange(0)], 0
    while held < size and (block := next(blocks, None)) is not None:
        first.append(block)
        held += len(block)
    buffer, block = np.split(np.concatenate(first), [min(size, held)])
    while block is not None:
        if len(block):
            places = draws.integers(size, size=len(block))
            by_place = places.argsort(kind="stable")
            places, coming = places[by_place], block[by_place]
            is_taken_again = places[1:] == places[:-1]
            leaving = buffer[places]
            leaving[1:][is_taken_again] = coming[:-1][is_taken_again]
            stays = np.append(~is_taken_again, True)
            buffer[places[stays]] = coming[stays]
            shuffled = np.empty_like(block)
            shuffled[by_place] = leaving
            yield shuffled
        block = next(blocks, None)
    if held:
        yield draws.permutation(buffer)


def batch(blocks: Iterable[np.ndarray], size: int, drop_remainder: bool) -> Blocks:
    rest = np.arange(0)
    for block in blocks:
        rows = np.concatenate([rest, block])
        whole, rest = np.split(rows, [len(rows) - len(rows) % size])
        if len(whole):
            yield whole.reshape(-1, size)
    if len(rest) and not drop_remainder:
        yield rest[None]


def _reader(column: Any) -> Any:
    if column is None:
        return lambda rows: None
    if not isinstance(column, np.ndarray):
        return lambda rows: column[rows] if rows.ndim else column[rows[None]][0]
    # `take` is faster, but would first copy a whole array that is not contiguous.
    if column.flags.c_contiguous and column.flags.aligned:
        return lambda rows: column.take(rows, 0)
    return column.__getitem__


def gather(columns: Nest, blocks: Iterable[np.ndarray]) -> Iterator[Nest]:
    readers = list(map(_reader, nest.flatten(columns)))
    is_flat = type(columns) is tuple and not any(isinstance(c, nest.NESTS) for c in columns)
    for block in blocks:
        for leaves in zip(*(map(read, block) for read in readers), strict=True):
            yield leaves if is_flat else nest.pack(columns, leaves)
