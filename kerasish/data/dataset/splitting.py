"""Stages that choose elements by their position, so that two of them can split a data set.

They read each shuffle before them in one fixed order. So a part always has the same elements,
whenever and wherever the other part is made. Only `fit` gets them in a new order in each pass.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from kerasish.base import host_random, nest
from kerasish.base.types import Nest
from kerasish.data.dataset import shuffles, streams
from kerasish.data.dataset.passes import Pass
from kerasish.data.dataset.shuffles import Shuffle, Span
from kerasish.data.dataset.stage import Open, Origin, Size, Stage, replayed

_MOST_BUFFERED_BYTES, _MOST_BUFFERED = 128 << 20, 1 << 16


def _mixed(items: Iterator[Nest], shuffle: Shuffle, seed: int) -> Iterator[Nest]:
    """The elements may be far larger than those that the shuffle's buffer was meant for."""
    held, room = [], _MOST_BUFFERED_BYTES
    for item in itertools.islice(items, min(shuffle.buffer, _MOST_BUFFERED)):
        held.append(item)
        if (room := room - sum(getattr(x, "nbytes", 0) for x in nest.flatten(item))) < 0:
            break
    everything, size = itertools.chain(held, items), len(held)
    del held
    yield from streams.shuffle(everything, max(size, 1), host_random.generator(seed))


def choosing(
    stage: Stage, frozen: frozenset[Shuffle], open_part: Open, size: Size, **changes: Any
) -> Stage:
    """A stage that is opened by `open_part`, with the shuffles in `frozen` in their fixed order."""
    span: Span | None = changes.setdefault("span", stage.span and stage.span.inexact())

    def open(run: Pass, skip: int) -> Iterator[Any]:
        fixed = replace(run, frozen=run.frozen | frozen)
        if not (run.trains and span and span.shuffle in frozen - run.frozen):
            return open_part(fixed, skip)
        if span.scale:  # The shuffle itself mixes the part, before anything is loaded.
            return open_part(replace(fixed, part=span), skip)
        seed = run.own_seed(stage.depth + 1, span.shuffle)
        return itertools.islice(_mixed(open_part(fixed, 0), span.shuffle, seed), skip, None)

    routes = shuffles.fixed(stage.routes, frozen)
    return stage.then(open, size, routes=routes, origin=Origin(), **changes)


def checked_first(stage: Stage, check: Callable[[], None]) -> Stage:
    def open(run: Pass, skip: int) -> Iterator[Any]:
        check()
        return stage.open(run, skip)

    return replace(stage, open=open)


def offered(stage: Stage, run: Pass) -> Iterator[Nest]:
    """The elements for a function that chooses among them, perhaps by their numbers."""
    return stage.elements(run if stage.numbered is None else replace(run, is_split=True))


class Cuts(dict[Hashable, set[str]]):
    """The parts that were cut out of some data, by the order in which they read it."""

    _in_use: WeakValueDictionary[Hashable, "Cuts"] = WeakValueDictionary()

    @classmethod
    def of(cls, *sizes: Hashable) -> "Cuts":
        """Data that is loaded once for each part can only be known by its sizes."""
        return cls._in_use.setdefault(sizes, cls())

    def check(self, order: Hashable, fix: str) -> None:
        """Refuses a lone part whose only counterpart comes from another order."""
        own = self[order]
        for other in list(self.values()):
            if len(own) == len(other) == 1 and own != other:
                raise ValueError(
                    f"Dataset: the parts {' and '.join(sorted(own | other, reverse=True))} "
                    f"overlap, since they read the data in different orders. {fix}"
                )


def _overlap_check(stage: Stage, cut: str, count: int, kind: str = "take") -> Callable[[], bool]:
    """Gives what tells if the other part has been made, and refuses parts that cannot be apart."""
    order = tuple((r.shuffle.fixed_seed, r.shuffle.buffer_used) for r in stage.routes)
    key = kind, count, stage.is_batched
    fresh = Cuts.of(stage.size, *key) if order and isinstance(stage.size, int) else Cuts()
    cuts = stage.origin.cuts.setdefault(key, fresh)
    cuts.setdefault(order, set()).add(cut)

    def check() -> bool:
        if count < 2:  # That is a look at one element, or a header.
            return False
        if len(cuts[order]) > 1 and stage.origin.repeats and kind == "take":
            raise ValueError(
                f"Dataset: the parts take({count}) and skip({count}) overlap, since they come "
                "after a repeat. Split first, and repeat the training part."
            )
        cuts.check(order, "Shuffle it once, and call both on that.")
        return len(cuts[order]) > 1

    return check


def part(stage: Stage, start: int, count: int | None) -> Stage:
    """`count` elements from `start`, or all of them for None."""
    if not start and (count is None or (stage.size is not None and count >= stage.size)):
        return stage.in_place(stage.open, columns=stage.columns)
    check = _overlap_check(
        stage, f"skip({start})" if start else f"take({count})", start or count or 0
    )

    def open(run: Pass, skip: int) -> Iterator[Any]:
        has_other_part = check() or run.has_other_part
        run = replace(run, is_split=True, has_other_part=has_other_part, on_error=None)
        stream = stage.open(run, start + skip)
        return stream if count is None else stage.cut(stream, 0, max(count - skip, 0))

    size = stage.size and max(stage.size - start, 0)
    size = size if size is None or count is None else min(size, count)
    span = stage.span and stage.span.cut(start, count)
    return choosing(stage, stage.splittable, open, size, columns=stage.columns, span=span)


def shard(stage: Stage, count: int, index: int) -> Stage:
    check = _overlap_check(stage, f"shard({count}, {index})", count, "shard")

    def open(run: Pass) -> Iterator[Nest]:
        check()
        items = stage.elements(replace(run, is_split=True, on_error=None))
        return itertools.islice(items, index, None, count)

    size = len(range(index, stage.size, count)) if isinstance(stage.size, int) else stage.size
    return choosing(stage, stage.splittable, replayed(open), size)
