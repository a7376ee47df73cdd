"""Batches whose rows are read only when it is known which of them this process needs."""

import random
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from kerasish.base import nest, ranks, text
from kerasish.base.digests import digest
from kerasish.base.types import Nest
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array

# From a batch's number of rows, those that this process is expected to need.
Portion: TypeAlias = Callable[[int], slice]
# Checksums that tell one source from another. None stands for a part that is random.
Marks: TypeAlias = list[str | None]
_MARKED_SAMPLES = 16


class Unread:
    """Stands for a batch.

    Args:
        keys: One for each row.
        load: Gives the batch of the rows with these keys.
        ahead: Some rows, and their batch, if a worker has read those already.
    """

    __slots__ = ("ahead", "keys", "load")

    def __init__(
        self, keys: Any, load: Callable[[Any], Nest], ahead: tuple[slice, Nest] | None = None
    ) -> None:
        self.keys, self.load, self.ahead = keys, load, ahead

    def read(self, rows: slice) -> Nest:
        if self.ahead is None or self.ahead[0] != rows:
            self.ahead = rows, self.load(self.keys[rows])
        return self.ahead[1]


def whole(batch: Nest) -> Nest:
    return batch.read(slice(0, len(batch.keys))) if type(batch) is Unread else batch


def own_draws() -> AbstractContextManager[None]:
    """Inside, the global generators differ between processes. Afterwards they are in step again."""
    return rng.seeded(random.getrandbits(62) + ranks.rank())


def mark_of(leaf: Any) -> str:
    if leaf is None or isinstance(leaf, list) or text.is_text(leaf):
        return digest(repr(leaf.tolist() if text.is_text(leaf) else leaf).encode())
    return digest(np.ascontiguousarray(as_array(leaf)))


def then_reseeded(collate: Callable[[Any], Nest], samples: Any) -> Nest:
    """`collate(samples)`. Whatever is read next gets the same draws from the global generators."""
    collated = collate(samples)
    rng.seed_globals(0)
    return collated


def marks_of_samples(
    length: int, load: Callable[[list[list[int]]], Iterable[Nest]], earlier: Marks
) -> Marks:
    """Of a source that is slow to read. `load` reads batches, each through `then_reseeded`.

    `earlier` is the last result, or empty.
    """
    keys = [[int(i)] for i in np.linspace(0, length - 1, min(length, _MARKED_SAMPLES))]

    def read() -> Marks:
        _, *marks = ([mark_of(x) for x in nest.flatten(one)] for one in load(keys[:1] + keys))
        return [digest("".join(part).encode()) for part in zip(*marks, strict=True)]

    with rng.seeded(0):
        first = read()
        if earlier and all(old in (None, new) for old, new in zip_longest(earlier, first)):
            return earlier
        # Again, since a part that is random even so tells nothing.
        return [x if x == y else None for x, y in zip(first, read(), strict=True)]
