"""Stages that choose and order elements without changing them, on row numbers where they can."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kerasish.base import host_random
from kerasish.base.errors import warn
from kerasish.data.dataset import passes, rows, streams
from kerasish.data.dataset.passes import Pass
from kerasish.data.dataset.stage import Shuffle, Size, Stage


def shuffled(stage: Stage, size: int, seed: int | None, reshuffles: bool) -> Stage:
    shuffle = Shuffle(seed is not None)
    fixed_seed = passes.new_fixed_seed() if seed is None else seed
    on_rows = stage.columns is not None and not stage.is_batched

    def open(run: Pass, skip: int) -> Iterator[Any]:
        if not reshuffles or shuffle in run.frozen:
            draws = host_random.generator(passes.mix(fixed_seed))
        else:
            own = run.own_seed(stage.depth) if seed is None else passes.mix(seed, run.turn)
            draws = host_random.generator(own)
        if on_rows:
            return rows.cut(rows.shuffle(stage.open(run, 0), size, draws), skip)
        return itertools.islice(streams.shuffle(stage.elements(run), size, draws), skip, None)

    new = (shuffle,) if reshuffles else ()
    changes = {"shuffles": stage.shuffles + new, "splittable": stage.splittable + new}
    return stage.then(open, stage.size, columns=stage.columns if on_rows else None, **changes)


def repeated(stage: Stage, count: int) -> Stage:
    """A negative `count` never ends."""
    if count == 0 or stage.size == 0:
        size: Size = 0
    else:
        size = math.inf if count < 0 else stage.size and stage.size * count

    def turns(run: Pass, first: int, skip: int) -> Iterator[Any]:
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

    return stage.then(open, size, columns=stage.columns, splittable=())


def part(stage: Stage, cut: str, start: int, count: int | None) -> Stage:
    """`cut` is "take" or "skip"."""
    for shuffle in stage.splittable if start or count else ():
        if shuffle.cuts and cut not in shuffle.cuts:
            warn(
                "Dataset: take and skip split a shuffle that gives a new order in each pass, "
                "which would mix the parts. From now on both keep one order. Split first and "
                "shuffle the training part after, or use utils.split_dataset."
            )
        shuffle.cuts.add(cut)

    def open(run: Pass, skip: int) -> Iterator[Any]:
        frozen = {shuffle for shuffle in stage.splittable if shuffle.is_split}
        stream = stage.open(replace(run, frozen=run.frozen | frozen), start + skip)
        return stream if count is None else stage.cut(stream, 0, max(count - skip, 0))

    size = stage.size and max(stage.size - start, 0)
    size = size if size is None or count is None else min(size, count)
    return stage.then(open, size, columns=stage.columns, cut_from=stage.cut_from + stage.splittable)


def cached(stage: Stage) -> Stage:
    cache, seed = streams.Cache(stage.size), passes.new_fixed_seed()
    columns = stage.columns if rows.are_in_memory(stage.columns) else None

    def open(run: Pass, skip: int) -> Iterator[Any]:
        # Frozen, so that two caches of one shuffle can be split as one.
        fixed = Pass(run.shared, seed, 0, frozen=frozenset(stage.splittable))
        if columns is not None:
            return stage.open(fixed, skip)
        return cache.read(lambda start: stage.elements(fixed, start), skip)

    return stage.then(open, stage.size, columns=columns, shuffles=(), splittable=())
