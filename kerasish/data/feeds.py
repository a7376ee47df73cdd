"""Epochs of batches, from arrays, from a `PyDataset`, or from anything that can be iterated."""

from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Protocol

from kerasish.backend import host_random
from kerasish.base import nest, seeds
from kerasish.base.types import Nest
from kerasish.data import sequence
from kerasish.data.arrays import Arrays

# A batch of tensors, and its number of rows.
Batch = tuple[Nest, int]
Convert = Callable[[Any], Batch]


class Feed(Protocol):
    steps: int | None  # In an epoch. None if only running one tells.

    def epoch(self) -> Generator[Batch, None, None]: ...

    def peek(self) -> Batch:
        """The first batch, which is not used up."""


def gives_batches(x: object) -> bool:
    """Whether `x` is a source of whole batches, as opposed to arrays to cut batches from."""
    is_data = isinstance(x, (*nest.NESTS, str, bytes, set, range)) or hasattr(x, "__array__")
    is_data = is_data or hasattr(x, "toarray")  # A sparse matrix, which is refused as one.
    return isinstance(x, sequence.PyDataset) or (isinstance(x, Iterable) and not is_data)


class ArrayFeed:
    """With `goes_on`, an epoch starts where the one before stopped, and wraps around at the end."""

    def __init__(
        self,
        source: Arrays,
        batch_size: int,
        steps: int | None,
        shuffle: bool = False,
        goes_on: bool = False,
    ) -> None:
        self.source, self.batch_size, self.shuffle = source, batch_size, shuffle
        available = source.batch_count(batch_size)
        self.steps: int | None = (
            available if steps is None else steps if goes_on else min(steps, available)
        )
        self.stream = source.endless_batches(batch_size, shuffle) if goes_on else None

    def epoch(self) -> Generator[Batch, None, None]:
        yield from islice(
            self.stream or self.source.batches(self.batch_size, self.shuffle), self.steps
        )

    def peek(self) -> Batch:
        return next(self.source.part(slice(self.batch_size)).batches(self.batch_size))


class DatasetFeed:
    """Each epoch is a new pass. Shuffling changes the order of the batches, not their rows."""

    def __init__(
        self,
        dataset: sequence.PyDataset,
        convert: Convert,
        steps: int | None,
        shuffle: bool = False,
        goes_on: bool = False,
    ) -> None:
        self.dataset, self.convert, self.shuffle = dataset, convert, shuffle
        if not len(dataset):
            raise ValueError(f"Got an empty {type(dataset).__name__}, expected at least one batch.")
        self.wanted, self.wraps = steps, goes_on

    @property
    def steps(self) -> int | None:
        available = len(self.dataset)
        return (
            available
            if self.wanted is None
            else self.wanted
            if self.wraps
            else min(self.wanted, available)
        )

    @steps.setter
    def steps(self, steps: int | None) -> None:
        self.wanted = steps

    def epoch(self) -> Generator[Batch, None, None]:
        dataset, left = self.dataset, self.steps or 0
        while left > 0:
            dataset.on_epoch_begin()
            order = list(range(len(dataset)))
            if self.shuffle:
                host_random.generator(seeds.next_seed(None)).shuffle(order)
            for batch in sequence.fetch(
                dataset, order[:left], dataset.workers, dataset.max_queue_size
            ):
                yield self.convert(batch)
            dataset.on_epoch_end()
            left -= max(len(order), 1)

    def peek(self) -> Batch:
        return self.convert(self.dataset[0])


class StreamFeed:
    """A generator goes on from epoch to epoch. Anything else is iterated again when it ends."""

    def __init__(
        self, source: Iterable[Any], convert: Convert, steps: int | None, goes_on: bool = False
    ) -> None:
        self.source, self.convert, self.steps = source, convert, steps
        self.is_single_use = isinstance(source, Iterator)
        self.goes_on = self.is_single_use or (goes_on and steps is not None)
        self.stream: Iterator[Any] | None = None

    def _spent(self) -> ValueError:
        return ValueError(
            f"The {type(self.source).__name__} ran out of batches. Pass one that never ends, with "
            "the number of steps; or arrays, a utils.Sequence or another object that can be "
            "iterated anew for each epoch."
        )

    def epoch(self) -> Generator[Batch, None, None]:
        done, is_fresh = 0, self.stream is None
        try:
            while True:
                self.stream = self.stream or iter(self.source)
                before = done
                for batch in islice(self.stream, None if self.steps is None else self.steps - done):
                    done += 1
                    yield self.convert(batch)
                if (
                    done == self.steps
                    or (done and self.steps is None)
                    or (done and not self.goes_on)
                ):
                    return
                if self.is_single_use or (is_fresh and done == before):
                    raise self._spent()
                self.stream, is_fresh = None, True
        finally:
            if not self.goes_on:
                self.stream = None

    def peek(self) -> Batch:
        stream = self.stream or iter(self.source)
        for first in stream:
            self.stream = chain([first], stream)
            return self.convert(first)
        raise self._spent()
