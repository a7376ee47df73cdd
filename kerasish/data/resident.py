"""Arrays that stay on the device from one epoch to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import fast_paths, text
from kerasish.base.types import Tensor

_SHARE_OF_FREE_MEMORY = 1 / 8
_PIECE_BYTES = 32 << 20  # So much is pinned or made contiguous at a time.


def _pieces(array: np.ndarray) -> list[slice]:
    rows = max(1, _PIECE_BYTES * len(array) // array.nbytes)
    return [slice(start, start + rows) for start in range(0, len(array), rows)]


def _checksum(array: np.ndarray) -> int:
    import xxhash

    digest = xxhash.xxh3_64()
    for rows in _pieces(array):
        digest.update(np.ascontiguousarray(array[rows]).data)
    return digest.intdigest()


class Resident:
    """Copies of one source's arrays. One that a callback has changed is sent again."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[int, Tensor]] = {}  # By the array's id, with its checksum.

    def of(
        self, arrays: Sequence[Any], send: Callable[[np.ndarray, slice], Tensor]
    ) -> dict[int, Tensor]:
        """By the arrays' ids. It has none of strings or on disk, and none unless all fit."""
        numeric = {id(x): x for x in arrays if isinstance(x, np.ndarray) and not text.is_text(x)}
        size = sum(array.nbytes for array in numeric.values())
        fits = self.copies or size <= kernels.free_memory() * _SHARE_OF_FREE_MEMORY
        if not (fits and fast_paths.enabled):
            return {}
        for key, array in numeric.items():
            checksum = _checksum(array)
            if key not in self.copies or self.copies[key][0] != checksum:
                self.copies.pop(key, None)
                pieces = [send(array, rows) for rows in _pieces(array)]
                self.copies[key] = checksum, kernels.concatenate(pieces, 0)
        return {key: self.copies[key][1] for key in numeric}
