"""A shard whose step is followed through every operation, to see that it may be divided."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kerasish.backend.collectives import Kind
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, ranks
from kerasish.base.context import context
from kerasish.base.digests import digest
from kerasish.base.execution import EAGER, Execution
from kerasish.base.types import Tensor
from kerasish.distribution.link import Link
from kerasish.distribution.shard import Shard, even_counts
from kerasish.tracking.transaction import Transaction


class NotDivisible(Exception):
    """All processes raise it together. It completes "the step ..."."""


def uneven_counts(rows: int) -> list[int] | None:
    """Shards of at least two rows, and of two sizes, by which their axis is told from others."""
    if (parts := min(ranks.count(), (rows - 1) // 2)) < 2:
        return None
    counts = even_counts(rows, parts)
    if rows % parts == 0:
        counts[0], counts[parts - 1] = counts[0] + 1, counts[0] - 1
    return counts


class ChecksAlone(Execution):
    """The library's code reads no values, but to check them."""

    defers_checks = True

    def __init__(self, shard: Shard) -> None:
        self.shard = shard

    def require(self, holds: Tensor, message: str) -> None:
        with self.shard.unwatched():
            super().require(holds, message)


class WatchedShard(Shard):
    """`shared` has the tensors that are known to be equal in all processes."""

    is_watched = True

    def __init__(
        self, counts: list[int], link: Link, shared: Sequence[Tensor], undo: Transaction
    ) -> None:
        super().__init__(counts, link)
        self.speakers = [counts.index(count) for count in sorted(set(counts) - {0})]
        self.watch = kernels.row_watch(self, [counts[i] for i in self.speakers], shared)
        self.transaction = undo
        self.obstacle: str | None = None  # It stays, also if the step catches the error.

    @contextmanager
    def watching(self) -> Iterator[None]:
        with context.setting(execution=ChecksAlone(self)), self.watch.watching():
            yield

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        with self.watch.paused(), context.setting(execution=EAGER):
            yield

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        self.watch.expect(kind, x, use)

    def give(self, kind: Kind, x: Tensor) -> Tensor:
        self.watch.give(kind, x)
        return x

    def require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self.obstacle = self.obstacle or otherwise
        if self.obstacle:
            raise NotDivisible(self.obstacle)

    def verify(self) -> None:
        """One process with each number of rows sends its records, and all follow those."""
        records = self.watch.take()
        note = digest(json.dumps(records).encode()), records * (ranks.rank() in self.speakers)
        heard = self.check("the check of a divided step", note)
        obstacle = self.obstacle or self.watch.follow([heard[i][1] for i in self.speakers])
        self.require(not obstacle, obstacle or "")
        for count, (theirs, _) in zip(self.counts, heard, strict=True):
            speaker = self.counts.index(count) if count else 0
            self.require(theirs == heard[speaker][0], "differs between the processes")

    def before_update(self, save: Callable[[], Callable[[], object]]) -> None:
        self.transaction.on_rollback(save())

    def read(self, x: Tensor) -> Tensor:
        """What Python gets of `x`. Of a mean, such as a loss, it gets the whole batch's."""
        is_own = self.watch.is_own(x)
        if is_own and not x.ndim and kernels.dtype(x) in dtypes.FLOATS:
            x = self.mean("Python", kernels.stop_gradient(x))
        else:
            self.expect("same", x, "Python")
        if is_own:
            self.verify()
        return x
