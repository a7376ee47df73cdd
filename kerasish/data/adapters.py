"""Epochs of batches from any source, and the position from which a run can go on."""

from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from typing import Any

import numpy as np

from kerasish.base import host_random, nest, seeds, text
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data import lining_up, sequence
from kerasish.data.arrays import Arrays
from kerasish.data.resident import Resident
from kerasish.data.unread import Marks, Portion, whole
from kerasish.tensors import rng
from kerasish.tensors.convert import as_array

# A batch of tensors, and its number of rows.
Batch = tuple[Nest, int]
Convert = Callable[[Any], Batch]
Rewind = Callable[[int], None] | None


def digest_of(batch: Nest) -> str:
    import xxhash

    digest = xxhash.xxh3_64()
    for leaf in nest.flatten(batch):
        if leaf is not None:
            is_text = text.is_text(leaf)
            digest.update(repr(leaf.tolist()).encode() if is_text else as_array(leaf).tobytes())
    return digest.hexdigest()


class DataAdapter:
    """Cuts passes over a source into epochs.

    Args:
        wanted: The steps in an epoch. None is one pass.
        goes_on: Whether an epoch of `wanted` steps starts where the one before stopped, and wraps
            around at the end of a pass.
        is_random: Whether each pass needs a seed.
    """

    stored_name: str  # What a backup calls this kind of source.
    inexact: str | None = None  # Why a resumed run may see other batches.
    steps_name = "steps_per_epoch"  # For messages.
    is_single_use = False
    reads_again = False  # Whether `resume` runs some of the pass under way a second time.
    # Told how many batches of a pass have been read, when it opens and when an epoch goes on in it.
    on_read: Callable[[int], None] | None = None
    rewind: Rewind = None
    failed_at: dict[str, Any] | None = None  # The position at which the source last raised.
    has_peeked = False  # Into the pass under way.
    portion: Portion | None = None  # If set, passes that open from then on give `Unread` batches.
    _STATE: tuple[str, ...] = ("number", "seed", "used", "step", "has_peeked")

    def __init__(self, source: Any, wanted: int | None, goes_on: bool, is_random: bool) -> None:
        self.source, self.wanted, self.is_random = source, wanted, is_random
        self.wraps = self.goes_on = goes_on and wanted is not None
        self.number = self.used = 0  # The pass under way, and how many batches it has given.
        self.seed: int | None = None  # None until that pass begins.
        self.step = 0  # How many batches the epoch under way has given.
        self.stream: Iterator[Batch] | None = None
        self.sample_marks: Marks = []  # As processes last compared them.

    def _length(self) -> int | None:
        """The batches in a pass, if known."""
        raise NotImplementedError

    def _open(self, seed: int) -> Iterator[Batch]:
        """The pass under way, without the batches that are used."""
        raise NotImplementedError

    def line_up(self) -> None:
        """For `predict`: rows are to come in source order, even if the source shuffles."""

    def marks(self) -> Marks | None:
        """By which processes compare their sources. None unless it can be given a `portion`."""
        return None

    def _finish(self) -> None:
        """Ends a pass that was not interrupted."""
        self._drop()

    def _drop(self) -> None:
        self.number, self.used, self.seed, self.stream = self.number + 1, 0, None, None
        self.has_peeked = False

    def _stream(self) -> Iterator[Batch]:
        if self.stream is None:
            if self.seed is None:
                self.seed = seeds.next_seed(None) if self.is_random else 0
            if self.on_read and not self.used:
                self.on_read(0)
            self.stream = self._open(self.seed)
        return self.stream

    def _spent(self) -> ValueError:
        return ValueError(
            f"Got an empty {type(self.source).__name__}, expected at least one batch."
        )

    @property
    def steps(self) -> int | None:
        """In an epoch. None if only running one tells."""
        length = None if self.wraps else self._length()
        return min(length, self.wanted) if length and self.wanted else length or self.wanted

    def epoch(self) -> Generator[Batch, None, None]:
        if self.on_read and not self.step and (read := self.used or int(self.has_peeked)):
            self.on_read(read)
        try:
            while self.step != self.wanted:
                left = self.wanted and self.wanted - self.step
                for batch in islice(self._stream(), left):
                    self.step += 1
                    self.used += 1
                    yield batch
                if not self.used:
                    raise self._spent()
                if self.step != self.wanted:
                    self._finish()
                    if not self.wraps:
                        return
            if not self.goes_on:
                self._finish()
        except BaseException as error:
            is_between_steps = isinstance(error, Exception) and self.seed is not None
            self.failed_at = self.position() if is_between_steps else None
            self.close()
            raise
        finally:
            self.step = 0
            if self.seed is not None and not self.goes_on:
                self._drop()

    def close(self) -> None:
        """Lets the source's threads and workers go, even if a traceback keeps the adapter.

        The next epoch, if there is one, opens the pass again where it was.
        """
        self.stream = self.stream if self.is_single_use else None

    def peek(self) -> Batch:
        """The first batch, which is not used up."""
        stream = self._stream()
        for first in stream:
            self.stream, self.has_peeked = chain([first], stream), True
            return whole(first[0]), first[1]
        raise self._spent()

    def _read_again(self, batches: Iterator[Any]) -> list[Any]:
        """Those that are used. Gives the last of them, if any."""
        last: list[Any] = []
        for read in range(self.used):
            if self.rewind and read:
                self.rewind(read)
            last = list(islice(batches, 1))
        return last

    def position(self) -> dict[str, Any]:
        """Where the adapter is, between two batches or two epochs, as plain data."""
        return {name: getattr(self, name) for name in self._STATE}

    def resume(self, position: dict[str, Any], rewind: Rewind = None) -> None:
        """Makes the next `epoch` give the rest of the one that was under way at `position`.

        It may disturb the random streams, so restore those afterwards.

        Args:
            rewind: Puts the source's own state and the global generators back to what they were
                at `on_read` with that number, if it had it.
        """
        self.close()
        if rewind:
            rewind(0)
        vars(self).update({name: position[name] for name in self._STATE if name in position})
        self.stream, self.rewind = None, rewind
        if self.seed is not None:
            self._stream()
            if self.has_peeked and not self.used:
                self.peek()


class ArrayAdapter(DataAdapter):
    stored_name = "ArrayFeed"

    def __init__(
        self,
        source: Arrays,
        batch_size: int,
        steps: int | None,
        shuffle: bool | str = False,
        goes_on: bool = False,
    ) -> None:
        super().__init__(source, steps, goes_on, bool(shuffle))
        self.batch_size, self.by_batch = batch_size, shuffle == "batch"
        self.resident = Resident()

    def _length(self) -> int:
        return self.source.batch_count(self.batch_size)

    def _open(self, seed: int) -> Iterator[Batch]:
        order, rows, size = None, self.source.rows, self.batch_size
        if self.by_batch:  # A short batch stays last.
            order = np.arange(rows)
            host_random.generator(seed).shuffle(order[: rows - rows % size].reshape(-1, size))
        elif self.is_random:
            order = host_random.generator(seed).permutation(rows)
        if self.portion:
            return self.source.unread(size, np.arange(rows) if order is None else order, self.used)
        # Not for a first pass: it may be the only one, and it shows what the steps leave free.
        reads_all_again = self.number and (self.wanted is None or self.wraps)
        return self.source.batches(
            size, order, self.used, self.resident if reads_all_again else None
        )

    def marks(self) -> Marks | None:
        return self.source.marks()

    def close(self) -> None:
        super().close()
        self.resident = Resident()

    def peek(self) -> Batch:
        return self.source.part(slice(self.batch_size)).as_batch()


class DatasetAdapter(DataAdapter):
    """Each epoch is a new pass. Shuffling changes the order of the batches, not their rows.

    A `PyDataset` may reshuffle itself in its hooks. They run with seeds that a position keeps, so
    that without its state `resume` can run them all again. The first batch tells if that worked.
    """

    stored_name = "DatasetFeed"
    lines_up = False

    _STATE = (*DataAdapter._STATE, "past", "digest")

    def __init__(
        self,
        dataset: sequence.PyDataset,
        convert: Convert,
        steps: int | None,
        shuffle: bool = False,
        goes_on: bool = False,
    ) -> None:
        self.reads_again = self.has_hooks = dataset._kerasish_has_hooks()
        self.has_processes = bool(dataset.use_multiprocessing and dataset.workers)
        super().__init__(dataset, steps, goes_on, shuffle or self.has_hooks or self.has_processes)
        self.convert, self.shuffle, self.goes_on = convert, shuffle, False
        self.past: tuple[tuple[int, int], ...] = ()  # Each finished pass's seed and batch count.
        self.digest: str | None = None
        if not self._length():
            raise self._spent()
        if dataset.workers > 1 and not self.has_processes:
            self.inexact = "its workers draw their random numbers, if any, in no fixed order"

    def _length(self) -> int:
        return (self.wanted or 0) if self.source._kerasish_is_endless() else len(self.source)

    def line_up(self) -> None:
        self.source._kerasish_line_up()
        self.lines_up = self.has_hooks

    def _run_hook(self, name: str) -> None:
        dataset = self.source
        if not self.lines_up:
            getattr(dataset, name)()
            return
        with lining_up.keeping_its_order(dataset._kerasish_users_own(), name):
            getattr(dataset, name)()
            dataset._kerasish_line_up()

    def _begin(self, seed: int, used: int, reads: bool) -> tuple[list[int], list[Batch]]:
        """The order of a pass, and its first batch if that was read here."""
        dataset, head = self.source, []
        with rng.seeded(seed) if self.has_hooks else nullcontext():
            self._run_hook("on_epoch_begin")
            order = list(range(self._length()))
            if self.shuffle and not dataset._kerasish_is_endless():
                host_random.generator(seed).shuffle(order)
            if reads and self.has_hooks and order and not self.has_processes:
                head = [self.convert(dataset[order[0]])]
                self.digest = digest_of(head[0][0])
        dataset._kerasish_skip(max(used - len(head), 0))
        return order, head

    def _open(self, seed: int) -> Iterator[Batch]:
        order, head = self._begin(seed, self.used, True)
        start, stop = max(self.used, len(head)), self.wanted and self.used + self.wanted - self.step
        fetched = self._fetch(order[start:stop], seed, start)
        return chain(head[self.used :], map(self.convert, fetched))

    def _fetch(self, indices: list[int], seed: int, start: int) -> Iterator[Nest]:
        dataset = self.source
        if dataset.workers <= 1 and not self.has_processes:
            return (dataset[index] for index in indices)
        from kerasish.data import workers  # Late, since it loads multiprocessing.

        if self.has_processes:
            return workers.in_processes(dataset, indices, seed, start)
        return workers.on_threads(dataset, indices)

    def _end(self, seed: int) -> None:
        with rng.seeded(seed ^ 1) if self.has_hooks else nullcontext():
            self._run_hook("on_epoch_end")

    def _finish(self) -> None:
        seed, used = self.seed or 0, self.used
        self._drop()
        self._end(seed)
        if self.has_hooks:
            self.past = (*self.past, (seed, used))

    def peek(self) -> Batch:
        return self.convert(self.source[0])

    def resume(self, position: dict[str, Any], rewind: Rewind = None) -> None:
        if rewind:
            return super().resume(position, rewind)
        past = position.get("past", ())
        for count, (seed, used) in enumerate(past, 1):
            self._begin(seed, used, count == len(past) and position["seed"] is None)
            self._end(seed)
        super().resume(position | {"digest": self.digest})
        if self.digest != position.get("digest") and not self.inexact:
            self.inexact = "it gives other batches than it did before the interruption"
            warn(
                f"fit: the {type(self.source).__name__} cannot be resumed exactly, since "
                f"{self.inexact}. If it shuffles or draws when it is made, call "
                "utils.set_random_seed before that."
            )
