"""What a `Dataset` is inside: its last stage, which knows how to open those before it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data.dataset import passes, rows, specs
from kerasish.data.dataset.elements import for_user
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.options import Options
from kerasish.data.dataset.passes import Pass, UserFunction
from kerasish.data.dataset.shuffles import Route, Shuffle, Span

Size = Any  # An int, `math.inf`, or None if only a pass tells.
Open = Callable[[Pass, int], Iterator[Any]]


@dataclass(eq=False)
class Origin:
    """Stands for one set of elements, through the stages that change or reorder them."""

    repeats: bool = False  # Whether it has each of several elements more than once.
    # By their count, and then by the order that they read, which parts were made.
    cuts: dict[tuple, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Files:
    """Another way to a stage's batches, by which a process can read just some rows of each."""

    batches: "Stage"  # It has columns, and so gives row numbers.
    sample: Callable[[int], Nest]
    threads: int
    mark: str  # A checksum of the files' names and labels.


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
    headers: Headers = field(default_factory=Headers)
    functions: tuple[UserFunction, ...] = ()
    routes: tuple[Route, ...] = ()
    # If the elements carry their positions, for a `filter` to split by: the shuffles before that.
    numbered: frozenset[Shuffle] | None = None
    is_count: bool = False  # Whether it is a `range`.
    span: Span | None = None
    origin: Origin = field(default_factory=Origin)
    options: tuple[Options, ...] = ()
    files: Files | None = None
    for_loops: Callable[[Nest], Nest] = for_user  # Makes what a user's loop gets.

    def then(self, open: Open, size: Size, **changes: Any) -> "Stage":
        fresh: dict[str, Any] = {
            "spec": self.element_spec,
            "columns": None,
            "is_in_order": False,
            "span": None,
            "files": None,
        }
        return replace(self, open=open, size=size, depth=self.depth + 1, **fresh | changes)

    def in_place(self, open: Open, **changes: Any) -> "Stage":
        """A stage that leaves each element in its position."""
        return self.then(open, self.size, **{"span": self.span} | changes)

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

    def _begin(self, seed: int, number: int, **how: bool) -> Pass:
        for shuffle in self.reshuffling:
            shuffle.passes = max(shuffle.passes, number + 1)
        return replace(Pass(passes.Shared(), seed, number), **how)  # type: ignore[arg-type]

    def read(self, seed: int, number: int, skip: int = 0, **how: bool) -> Iterator:
        """Pass `number` without its first `skip` elements. The same arguments give the same.

        `how` sets fields of the `Pass`.
        """
        run = self._begin(seed, number, **how)
        stream = passes.whole_pass(lambda: self.elements(run, skip), run.shared)
        return run.shared.turns.with_steps(stream) if run.feeds_steps else stream

    def read_rows(self, seed: int, number: int, skip: int = 0, **how: bool) -> Iterator[np.ndarray]:
        """That pass as rows of `arrays`, in blocks of shape (batches, batch size)."""
        return self.open(self._begin(seed, number, **how), skip)

    @property
    def arrays(self) -> Nest:
        """The whole arrays, if each element is a batch of their rows."""
        return self.columns if self.is_batched and rows.are_in_memory(self.columns) else None

    @property
    def next_pass(self) -> int:
        return max((shuffle.passes for shuffle in self.reshuffling), default=0)

    @property
    def inexact(self) -> str | None:
        return next((f.inexact for f in self.functions if f.inexact), None)

    @property
    def reshuffling(self) -> list[Shuffle]:
        """The shuffles that give the next pass another order."""
        return [route.shuffle for route in self.routes if not route.is_fixed]

    def numbering(self) -> frozenset[Shuffle]:
        """What `numbered` is once the elements are paired with their positions."""
        return self.splittable | (self.numbered or frozenset())

    @property
    def splittable(self) -> frozenset[Shuffle]:
        return frozenset(route.shuffle for route in self.routes if route.can_be_split)


def replayed(open_stream: Callable[[Pass], Iterator[Nest]]) -> Open:
    """For a stage that finds its place only by making the elements before it."""
    return lambda run, skip: itertools.islice(open_stream(run), skip, None)


def of_columns(columns: Nest, count: int, headers: Headers) -> Stage:
    def spec(column: Any) -> Any:
        return None if column is None else specs.TensorSpec(column.shape[1:], column.dtype)

    def open(run: Pass, skip: int) -> Iterator[np.ndarray]:
        return rows.in_sequence(count, skip)

    return Stage(
        open, count, lambda: nest.map_leaves(spec, columns), columns, True, headers=headers
    )


def of_list(items: list[Nest], is_batched: bool = False) -> Stage:
    return Stage(lambda _, skip: iter(items[skip:]), len(items), is_batched=is_batched)
