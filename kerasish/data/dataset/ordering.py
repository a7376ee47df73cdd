"""Stages that order and repeat elements without changing them, on row numbers where they can."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kerasish.base import host_random, nest
from kerasish.data.dataset import passes, rows, shuffles, streams
from kerasish.data.dataset.passes import Pass
from kerasish.data.dataset.shuffles import Route, Shuffle, Span
from kerasish.data.dataset.stage import Origin, Size, Stage, replayed


def shuffled(stage: Stage, size: int, seed: int | None, reshuffles: bool) -> Stage:
    fixed_seed = passes.new_fixed_seed() if seed is None else seed
    holds_several = len(nest.flatten(stage.columns)) > 1
    shuffle = Shuffle(size, seed, fixed_seed, stage, stage.size, holds_several)
    on_rows = stage.columns is not None and not stage.is_batched
    read = stage.open if on_rows else stage.elements
    kind: Any = rows if on_rows else streams
    cut: Any = rows.cut if on_rows else itertools.islice

    def mixed(items: Iterator[Any], seed: int) -> Iterator[Any]:
        return kind.shuffle(items, size, host_random.generator(seed))

    def open(run: Pass, skip: int) -> Iterator[Any]:
        own = run.own_seed(stage.depth, shuffle) if seed is None else passes.mix(seed, run.turn)
        if reshuffles and shuffle not in run.frozen:
            return (
                read(run, skip)
                if run.in_source_order
                else cut(mixed(read(run, 0), own), skip, None)
            )
        items = mixed(read(replace(run, trains=False), 0), passes.mix(fixed_seed))
        if (part := run.part) and part.shuffle is shuffle:
            items, skip = mixed(cut(items, part.start, part.stop), own), skip - part.start
        return cut(items, skip, None)

    return stage.then(
        open,
        stage.size,
        columns=stage.columns if on_rows else None,
        routes=(*stage.routes, Route(shuffle, is_fixed=not reshuffles)),
        span=Span(shuffle) if reshuffles else None,
        is_count=False,
    )


def random_numbers(seed: int | None, redraws: bool) -> Stage:
    """Endless 32-bit draws. They count as a shuffle, since they may decide an order."""
    fixed_seed = passes.new_fixed_seed() if seed is None else seed
    shuffle = Shuffle(2**62, seed, fixed_seed, object(), None, False)

    def blocks(run: Pass) -> Iterator[Any]:
        own = run.own_seed(0, shuffle) if seed is None else passes.mix(seed, run.turn)
        is_new = redraws and shuffle not in run.frozen and not run.in_source_order
        draws = host_random.generator(own if is_new else passes.mix(fixed_seed))
        while True:
            yield draws.integers(2**32, size=256)

    open = replayed(lambda run: itertools.chain.from_iterable(blocks(run)))
    return Stage(open, math.inf, routes=(Route(shuffle, is_fixed=not redraws),))


def repeated(stage: Stage, count: int) -> Stage:
    """A negative `count` never ends."""
    if count == 0 or stage.size == 0:
        size: Size = 0
    else:
        size = math.inf if count < 0 else stage.size and stage.size * count

    def turns(run: Pass, first: int, skip: int) -> Iterator[Any]:
        run = run if count == 1 else replace(run, is_split=False, has_other_part=False)
        for turn in itertools.count(first) if count < 0 else range(first, count):
            is_empty = count < 0 and not skip
            for item in stage.open(run.again(turn), skip):
                is_empty = False
                yield item
            if is_empty:
                return
            skip = 0

    def open(run: Pass, skip: int) -> Iterator[Any]:
        if stage.size and stage.size != math.inf:
            return turns(run, *divmod(skip, stage.size))
        return stage.cut(turns(run, 0, 0), skip)

    if count == 1:
        routes = tuple(route.after("first") for route in stage.routes)
        return stage.then(open, size, columns=stage.columns, routes=routes)
    routes, origin = tuple(route.after("repeat") for route in stage.routes), Origin(stage.size != 1)
    return stage.then(open, size, columns=stage.columns, routes=routes, origin=origin)


def cached(stage: Stage, folder: str | None = None) -> Stage:
    cache, seed = streams.Cache(stage.size, folder), passes.new_fixed_seed()
    columns = stage.columns if rows.are_in_memory(stage.columns) else None

    def open(run: Pass, skip: int) -> Iterator[Any]:
        # Frozen, so that two caches of one shuffle can be split as one.
        fixed = Pass(
            run.shared,
            seed,
            0,
            common=dict.fromkeys(run.common, 0),
            frozen=stage.splittable,
            is_split=True,
        )
        if columns is not None:
            return stage.open(fixed, skip)
        return cache.read(lambda start: stage.elements(fixed, start), skip)

    routes = shuffles.fixed(stage.routes, frozenset(route.shuffle for route in stage.routes))
    return stage.then(open, stage.size, columns=columns, routes=routes)
