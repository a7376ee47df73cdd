"""Stages that make a series of elements of each element."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from kerasish.base.types import Nest
from kerasish.data.dataset import splitting, streams
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.passes import Pass, UserFunction
from kerasish.data.dataset.stage import Stage, replayed
from kerasish.data.dataset.streams import Stream

Expand = Callable[[Pass, int, Nest], Stream]  # From an element and its position.


def _in_turns(waiting: Iterator[Callable[[int], Stream]], cycle: int, block: int) -> Stream:
    """A place whose stream has ended gets the next one at its next turn, as in `tf.data`."""
    places: dict[int, Stream] = {}
    is_last = False
    for place in itertools.cycle(range(cycle)):
        if place not in places and not is_last:
            if (start := next(waiting, None)) is None:
                is_last = True
            else:
                places[place] = start(place)
        if place in places:
            count = 0
            for item in itertools.islice(places[place], block):
                count += 1
                yield item
            if count < block:
                del places[place]
        elif not places:
            return


def interleaved(
    stage: Stage, expand: Expand, cycle: int, block: int, threads: int, **changes: Any
) -> Stage:
    """Takes `block` elements from each of `cycle` series in turn. `threads` of them read ahead."""

    def open(run: Pass) -> Stream:
        def starter(index: int, item: Nest) -> Callable[[int], Stream]:
            def start(place: int) -> Stream:
                items = expand(run, index, item)
                is_ahead = threads > 1 and place < min(threads, run.shared.most_threads)
                return streams.prefetch(run, items, 2 * block) if is_ahead else items

            return start

        waiting = itertools.starmap(starter, enumerate(splitting.offered(stage, run)))
        if cycle == 1:
            return itertools.chain.from_iterable(start(0) for start in waiting)
        return _in_turns(waiting, cycle, block)

    frozen = stage.numbered or frozenset()
    return splitting.choosing(stage, frozen, replayed(open), None, span=None, **changes)


def by_function(function: UserFunction, stage_of: Callable, headers: Headers) -> Expand:
    """For a function that returns data sets."""

    def read(run: Pass, index: int, inner: Stage) -> Stream:
        frozen = run.frozen | inner.splittable if run.is_split else run.frozen
        for element in inner.elements(replace(run.again(function.depth, index), frozen=frozen)):
            function.inexact = function.inexact or inner.inexact
            headers.include(inner.headers)
            yield element

    def expand(run: Pass, index: int, item: Nest) -> Stream:
        inner = function(run.for_choosing(), index, item, stage_of)
        return iter(()) if inner is None else read(run, index, inner._stage)

    return expand


def groups(
    run: Pass, key_of: UserFunction, items: Stream, size_of: Callable[[int], int]
) -> Iterator[tuple[int, list[Nest]]]:
    """Elements with one key, as soon as there are enough. What is left over comes by key."""
    held: dict[int, list[Nest]] = defaultdict(list)
    sizes: dict[int, int] = {}
    run = run.for_choosing()
    for index, item in enumerate(items):
        if (key := key_of(run, index, item, streams.whole_number)) is None:
            continue
        if key not in sizes:
            sizes[key] = size_of(key)
        held[key].append(item)
        if len(held[key]) == sizes[key]:
            yield key, held.pop(key)
    yield from sorted(held.items())
