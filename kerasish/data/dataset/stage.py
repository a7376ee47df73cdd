"""What a `Dataset` is inside: its last stage, which knows how to open those before it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data.dataset import passes, rows, specs
from kerasish.data.dataset.passes import Pass, UserFunction

Size = Any  # An int, `math.inf`, or None if only a pass tells.
Open = Callable[[Pass, int], Iterator[Any]]


class Shuffle:
    """A stage that gives a new order in each pass."""

    def __init__(self, is_seeded: bool) -> None:
        self.is_seeded, self.passes = is_seeded, 0
        self.cuts: set[str] = set()  # Which of `take` and `skip` come after it.

    @property
    def is_split(self) -> bool:
        return len(self.cuts) > 1


@dataclass(frozen=True)
class Stage:
    """What it does not set, it has from the one before."""

    open: Open  # Starts a pass without its first elements. Gives row numbers if there are columns.
    size: Size
    spec: Callable[[], Nest] | None = None  # None where the first element tells.
    columns: Nest = None
    is_in_order: bool = False  # Whether the row numbers are simply 0, 1, 2...
    is_batched: bool = False
    depth: int = 0
    # The column names of the arrays that were frames, by their path in an element.
    headers: Mapping[tuple, list[str]] = field(default_factory=dict)
    functions: tuple[UserFunction, ...] = ()
    shuffles: tuple[Shuffle, ...] = ()
    splittable: tuple[Shuffle, ...] = ()  # Those of `shuffles` with no `repeat` after them.
    cut_from: tuple[Shuffle, ...] = ()  # Those of them with a `take` or a `skip` after them.

    def then(self, open: Open, size: Size, **changes: Any) -> "Stage":
        changes = {"spec": self.element_spec, "columns": None, "is_in_order": False} | changes
        return replace(self, open=open, size=size, depth=self.depth + 1, **changes)

    def elements(self, run: Pass, skip: int = 0) -> Iterator[Nest]:
        stream = self.open(run, skip)
        return stream if self.columns is None else rows.gather(self.columns, stream)

    def cut(self, stream: Iterator[Any], start: int, stop: int | None = None) -> Iterator[Any]:
        return (itertools.islice if self.columns is None else rows.cut)(stream, start, stop)

    def element_spec(self) -> Nest:
        return specs.of_element(self.first()) if self.spec is None else self.spec()

    def first(self) -> Nest:
        run = Pass(passes.Shared(), 0, 0)
        for element in passes.whole_pass(lambda: self.elements(run), run.shared):
            return element
        raise ValueError("The Dataset is empty, so the shapes of its elements are unknown.")

    def _begin(self, seed: int, number: int, is_repeatable: bool = True) -> Pass:
        for shuffle in self.shuffles:
            shuffle.passes = max(shuffle.passes, number + 1)
        return Pass(passes.Shared(), seed, number, is_repeatable=is_repeatable)

    def read(self, seed: int, number: int, skip: int = 0, is_repeatable: bool = True) -> Iterator:
        """Pass `number` without its first `skip` elements. The same arguments give the same."""
        run = self._begin(seed, number, is_repeatable)
        return passes.whole_pass(lambda: self.elements(run, skip), run.shared)

    def read_rows(self, seed: int, number: int, skip: int = 0) -> Iterator[np.ndarray]:
        """That pass as rows of `arrays`, in blocks of shape (batches, batch size)."""
        return self.open(self._begin(seed, number), skip)

    @property
    def arrays(self) -> Nest:
        """The whole arrays, if each element is a batch of their rows."""
        return self.columns if self.is_batched and rows.are_in_memory(self.columns) else None

    @property
    def next_pass(self) -> int:
        return max((shuffle.passes for shuffle in self.shuffles), default=0)

    @property
    def inexact(self) -> str | None:
        return next((f.inexact for f in self.functions if f.inexact), None)

    @property
    def reshuffles(self) -> bool:
        """Whether the next pass has another order."""
        return not all(one.is_split and one in self.cut_from for one in self.shuffles)


def replayed(open_stream: Callable[[Pass], Iterator[Nest]]) -> Open:
    """For a stage that finds its place only by making the elements before it."""
    return lambda run, skip: itertools.islice(open_stream(run), skip, None)


def of_columns(columns: Nest, count: int, headers: Mapping[tuple, list[str]]) -> Stage:
    def spec(column: Any) -> Any:
        return None if column is None else specs.TensorSpec(column.shape[1:], column.dtype)

    def open(run: Pass, skip: int) -> Iterator[np.ndarray]:
        return rows.in_sequence(count, skip)

    return Stage(
        open, count, lambda: nest.map_leaves(spec, columns), columns, True, headers=headers
    )


def of_list(items: list[Nest], is_batched: bool = False) -> Stage:
    return Stage(lambda _, skip: iter(items[skip:]), len(items), is_batched=is_batched)
