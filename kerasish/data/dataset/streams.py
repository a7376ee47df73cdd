"""Stages that work on one element at a time."""

import functools
import itertools
import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data.dataset import elements
from kerasish.data.dataset.passes import MOST_COMPARED, Pass, UserFunction, in_order

Stream = Iterator[Nest]
_END = object()
_FAULTS_OF_CODE = NameError, AttributeError, TypeError, ImportError, NotImplementedError


def generate(run: Pass, source: UserFunction, args: tuple, convert: Callable) -> Stream:
    # One context for all of it, since a `with` block in a generator may span its yields.
    scopes, index = run.shared.scopes.copy(), 0
    source.check_bindings()
    try:
        items = source.within(run, -1, scopes, lambda: iter(source.function(*args)))
        for index in itertools.count():
            item = source.within(run, index, scopes, lambda: next(items, _END))
            if item is _END:
                return
            item = convert(item)
            yield source.agreed(run, index, item) if source in run.common else item
    except Exception as error:
        error.add_note(f"In {source.label}, at element {index}.")
        raise


class OneOrder:
    """Refuses a split of a generator that shuffles, which nothing here can hold to one order."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.digests: dict[int, int] = {}  # By position, as first seen.
        self.seen: set[int] = set()

    def checked(self, run: Pass, items: Stream) -> Stream:
        for index, item in enumerate(items):
            if run.is_split and index < MOST_COMPARED:
                digest = elements.digest(item)
                if self.digests.setdefault(index, digest) == digest:
                    self.seen.add(digest)
                elif run.has_other_part and digest in self.seen:
                    raise ValueError(
                        f"{self.label} gives its elements in a new order each time, so the parts "
                        "that take and skip make of it overlap. Yield them in one order, and call "
                        "shuffle on the training part."
                    )
            yield item


def apply(
    run: Pass, function: UserFunction, convert: Callable, items: Stream, start: int, threads: int
) -> Stream:
    tasks = (
        functools.partial(function, run, index, item, convert)
        for index, item in enumerate(items, start)
    )

    def results() -> Stream:
        # The first call runs alone, since it may build layers.
        for task in tasks:
            yield task()
            if (most := min(threads, run.shared.most_threads)) > 1:
                yield from in_order(run, tasks, most, 2 * most)
                return

    return (result for result in results() if result is not None)


def scan(run: Pass, function: UserFunction, state: Nest, items: Stream) -> Stream:
    def convert(result: Any) -> tuple:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"Got {result!r:.80}, expected a pair of a state and an element.")
        return tuple(map(elements.from_result, result))

    for index, item in enumerate(items):
        if pair := function(run, index, (state, item), convert):
            state = pair[0]
            yield pair[1]


def whole_number(value: Any) -> int:
    array = elements.to_array(elements.to_leaf(value))
    if array.shape or array.dtype.kind not in "iu":
        raise ValueError(f"Got {elements.summary(array)}, expected an integer.")
    return int(array)


def _truth(value: Any) -> bool:
    array = elements.to_array(elements.to_leaf(value))
    if array.shape or array.dtype.kind != "b":
        raise ValueError(f"Got {elements.summary(array)}, expected True or False.")
    return bool(array)


def keep(run: Pass, predicate: UserFunction, items: Stream) -> Stream:
    run = run.for_choosing()
    return (item for index, item in enumerate(items) if predicate(run, index, item, _truth))


def keep_while(run: Pass, predicate: UserFunction, items: Stream) -> Stream:
    run = run.for_choosing()
    for index, item in enumerate(items):
        if (holds := predicate(run, index, item, _truth)) is False:
            return
        if holds:
            yield item


def unique(items: Stream) -> Stream:
    seen = set()
    for item in items:
        if isinstance(item, tuple | dict) or np.ndim(item):
            raise TypeError(f"Dataset.unique: got {elements.summary(item)}, expected one value.")
        if (key := elements.as_numpy(item)) not in seen:
            seen.add(key)
            yield item


def counted(items: Stream, start: int, expected: float) -> Stream:
    """The last element comes only once it is known to be the last."""
    count = start
    for count, item in enumerate(items, start + 1):
        if count > expected or (count == expected and next(items, _END) is not _END):
            raise ValueError(f"Dataset.assert_cardinality: got more than {expected} elements.")
        yield item
    if count < expected:
        raise ValueError(f"Dataset.assert_cardinality: got {count} elements, expected {expected}.")


def without_errors(open_items: Callable[[Callable], Stream], warns: bool) -> Stream:
    """`open_items` is given what tells whether to leave out the element that raised an error."""
    first: list[Exception] = []

    def on_error(error: Exception) -> bool:
        if isinstance(error, _FAULTS_OF_CODE):
            return False
        first[:] = first or [error]
        if warns:
            warn(f"Dataset.ignore_errors left out an element: {error}")
        return True

    is_empty = True
    try:
        for item in open_items(on_error):
            is_empty = False
            yield item
    except Exception as error:
        if not isinstance(error, _FAULTS_OF_CODE):
            error.add_note(
                "ignore_errors covers functions and files, back to the nearest zip, take, skip, "
                "shard or cache. Call it right after the stage that fails."
            )
        raise
    if is_empty and first:
        first[0].add_note("This is raised in spite of ignore_errors, since every element failed.")
        raise first[0]


def shuffle(items: Stream, size: int, draws: np.random.Generator) -> Stream:
    """Gives the order that `rows.shuffle` gives, so that one seed keeps two data sets in step."""
    buffer = list(itertools.islice(items, size))
    for item in items:
        place = draws.integers(size)
        leaving, buffer[place] = buffer[place], item
        yield leaving
    for place in draws.permutation(len(buffer)):
        yield buffer[place]


def batch(items: Stream, size: int, drop_remainder: bool, join: Callable, start: int) -> Stream:
    for index in itertools.count(start):
        group = list(itertools.islice(items, size))
        if len(group) < (size if drop_remainder else 1):
            return
        try:
            joined = nest.pack(group[0], join(group))
        except ValueError as error:
            error.add_note(f"In batch {index} of a Dataset, from element {index * size} on.")
            raise
        yield joined


def unbatch(items: Stream) -> Stream:
    for item in items:
        leaves = nest.flatten(item)
        for row in range(elements.row_count(item)):
            yield nest.pack(item, [None if leaf is None else leaf[row] for leaf in leaves])


def windows(items: Stream, size: int, shift: int, stride: int, whole: bool) -> Iterator[list]:
    span, held = (size - 1) * stride + 1, deque[Nest]()
    while True:
        held.extend(itertools.islice(items, span - len(held)))
        if len(held) < (span if whole else 1):
            return
        yield list(held)[::stride]
        for _ in range(shift):
            held.popleft() if held else next(items, None)


def prefetch(run: Pass, items: Stream, ahead: int) -> Stream:
    fetches = itertools.repeat(functools.partial(next, items, _END))
    yield from itertools.takewhile(lambda item: item is not _END, in_order(run, fetches, 1, ahead))


class _OnDisk:
    """A list in a file that has no name, so no later run can read stale elements from it."""

    def __init__(self, folder: str) -> None:
        self.file, self.lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        self.starts = [0]
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def append(self, item: Nest) -> None:
        with self.lock:
            self.file.seek(self.starts[-1])
            pickle.dump(item, self.file, pickle.HIGHEST_PROTOCOL)
            self.starts.append(self.file.tell())

    def __getitem__(self, index: int) -> Nest:
        with self.lock:
            self.file.seek(self.starts[index])
            return pickle.load(self.file)


class Cache:
    """Keeps the elements of the first pass that is read to its end."""

    def __init__(self, size: float | None, folder: str | None) -> None:
        self.size, self.folder = size, folder
        self.items: Any = None

    def read(self, open_source: Callable[[int], Iterable[Nest]], skip: int) -> Stream:
        if self.items is not None:
            yield from map(self.items.__getitem__, range(skip, len(self.items)))
        elif skip:
            yield from open_source(skip)
        else:
            items: Any = [] if self.folder is None else _OnDisk(self.folder)
            for item in open_source(0):
                items.append(item)
                if len(items) == self.size:  # A reader that knows the length asks for no more.
                    self.items = items
                yield item
            self.items = items
