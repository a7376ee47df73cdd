"""Arrays whose rows are read when they are needed: HDF5 datasets, memory maps, sparse matrices."""

import math
import mmap
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kerasish.data.foreign import is_a

Rows = slice | np.ndarray
# To touch one row of a memory map, a system may map this much around it.
_MAPPED_AROUND = 2 << 20
_MOST_MAPPED = 16 << 20


def _is_sparse(x: object) -> bool:
    return is_a(x, "scipy.sparse", "spmatrix", "sparray")


def is_stored(x: object) -> bool:
    is_hdf5 = is_a(x, "h5py._hl.dataset", "Dataset", "AbstractView")  # As from `astype`.
    return is_hdf5 or isinstance(x, Stored | np.memmap) or _is_sparse(x)


def _read_hdf5(dataset: Any, rows: Rows) -> np.ndarray:
    if isinstance(rows, slice):
        return dataset[rows]
    ascending, back = np.unique(rows, return_inverse=True)  # HDF5 takes no other order.
    first, last = ascending[0], ascending[-1]
    return dataset[slice(first, last + 1) if last - first < len(ascending) else ascending][back]


def _map_reader(array: np.memmap) -> Callable[[Rows], np.ndarray]:
    """Pages that were read count as the process's memory until it hands them back."""
    plain = np.asarray(array)
    mapping: Any = getattr(array, "_mmap", None)
    # A copy-on-write map would lose its changes.
    if array.mode == "c" or not hasattr(mapping, "madvise") or plain.nbytes <= _MOST_MAPPED:
        return lambda rows: np.array(plain[rows])
    origin = byte_bounds(np.frombuffer(mapping, "uint8"))[0]

    def release(rows: slice) -> None:
        low, high = (address - origin for address in byte_bounds(plain[rows]))
        start = max(low // _MAPPED_AROUND - 1, 0) * _MAPPED_AROUND
        mapping.madvise(mmap.MADV_DONTNEED, start, high + _MAPPED_AROUND - start)

    def read(rows: Rows) -> np.ndarray:
        if isinstance(rows, slice):
            values = np.array(plain[rows])
            release(rows)
            return values
        values = np.empty((len(rows), *plain.shape[1:]), plain.dtype)
        ascending, count = np.argsort(rows), max(_MOST_MAPPED // _MAPPED_AROUND, 1)
        for start in range(0, len(rows), count):
            near = rows[places := ascending[start : start + count]]
            values[places] = plain[near]
            release(slice(near[0], near[-1] + 1))
        return values

    return read


def _reader(source: Any) -> Callable[[Rows], np.ndarray]:
    if isinstance(source, Stored):
        return source.__getitem__
    if isinstance(source, np.memmap):
        return _map_reader(source)
    if _is_sparse(source):
        by_rows = source.tocsr()
        return lambda rows: by_rows[rows].toarray()
    return lambda rows: _read_hdf5(source, rows)


class Stored:
    """`stored[rows]` reads those rows into a new array.

    Args:
        source: Something that `is_stored`.
        read: Computes other values for its rows, in place of its own.
    """

    def __init__(self, source: Any, read: Callable[[Rows], np.ndarray] | None = None) -> None:
        self.read, self.start = read or _reader(source), 0
        like = source if read is None else read(slice(0, 1))
        self.shape: tuple[int, ...] = (*source.shape[:1], *like.shape[1:])
        self.dtype: np.dtype = like.dtype
        self.ndim = len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.read(rows + self.start)
        start, stop, step = rows.indices(len(self))
        return self.read(slice(self.start + start, self.start + stop, step))

    def part(self, rows: slice) -> "Stored":
        """Like a slice, but reads nothing."""
        start, stop, _ = rows.indices(len(self))
        part = copy(self)
        part.start, part.shape = self.start + start, (stop - start, *self.shape[1:])
        return part
