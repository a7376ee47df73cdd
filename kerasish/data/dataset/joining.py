"""Stages with several inputs."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data.dataset import elements, shuffles
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.passes import Pass
from kerasish.data.dataset.shuffles import Shuffle
from kerasish.data.dataset.stage import Open, Origin, Size, Stage, of_columns, replayed


def _joined(stages: list[Stage], open: Open, size: Size, spec: Callable, **fields: Any) -> Stage:
    functions = tuple(dict.fromkeys(x for stage in stages for x in stage.functions))
    if numbered := [stage.numbered for stage in stages if stage.numbered is not None]:
        fields["numbered"] = frozenset().union(*numbered)
    is_batched = any(stage.is_batched for stage in stages)
    fields["options"] = tuple(x for stage in stages for x in stage.options)
    fields["for_loops"] = stages[0].for_loops
    depth = max(stage.depth for stage in stages) + 1
    return Stage(
        open, size, spec, is_batched=is_batched, depth=depth, functions=functions, **fields
    )


def _out_of_step(stages: list[Stage]) -> frozenset[Shuffle]:
    """Shuffles that should give the inputs one order, and do so only if they keep it for good."""
    ways: dict[Hashable, set[tuple]] = defaultdict(set)
    for stage in stages:
        own = defaultdict(list)
        for route in stage.routes:
            own[route.shuffle.key].append(None if route.is_fixed else route.steps)
        for key, steps in own.items():
            ways[key].add(tuple(steps))
    every = (route.shuffle for stage in stages for route in stage.routes)
    return frozenset(shuffle for shuffle in every if len(ways[shuffle.key]) > 1)


def _are_shuffled_apart(one: Stage, other: Stage) -> bool:
    """Whether they look like columns of one table, such as inputs and labels, in two orders."""
    first, second = ([route.shuffle for route in stage.routes] for stage in (one, other))
    keys, other_keys = ({shuffle.key for shuffle in side} for side in (first, second))
    if keys == other_keys or (one.is_count and not first) or (other.is_count and not second):
        return False
    first, second = (
        [x for x in first if x.key not in other_keys],
        [x for x in second if x.key not in keys],
    )
    if first and second:
        a, b = first[0], second[0]
        if a.source is b.source or a.size != b.size:
            return False
        is_deliberate = None not in (a.seed, b.seed) and a.seed != b.seed
        if is_deliberate and one.element_spec() == other.element_spec():
            return False
    elif one.size != other.size:
        return False
    if (first or second)[0].buffer_used < 2 or 0 in (one.size, other.size):
        return False
    parts, other_parts = (set(nest.paths(x.element_spec())) for x in (one, other))
    return 1 in (len(parts), len(other_parts)) or not parts & other_parts


def zipped(template: Nest, stages: list[Stage]) -> Stage:
    sizes = [stage.size for stage in stages]
    size: Size = None if None in sizes else min(sizes)
    headers = Headers.zipped(nest.paths(template), [stage.headers for stage in stages])
    if all(stage.is_in_order and stage.size == size for stage in stages):
        return of_columns(nest.pack(template, [s.columns for s in stages]), size, headers)
    if any(itertools.starmap(_are_shuffled_apart, itertools.combinations(stages, 2))):
        raise ValueError(
            "Dataset.zip: its inputs are equally long and are shuffled apart, so elements that "
            "belong together would not be paired. Zip first and shuffle after, or shuffle each "
            "with the same seed and buffer size. For unrelated pairs of one shape, give each "
            "another seed. For others, zip two shuffles of the zipped Dataset."
        )
    frozen = _out_of_step(stages)
    uses = Counter(x for s in stages for x in {*s.functions, *(r.shuffle for r in s.routes)})
    common = [x for x, count in uses.items() if count > 1]
    # One data set twice is either an autoencoder's pair, or two views that are meant to differ.
    twice = [a for a, b in itertools.combinations(stages, 2) if a is b]
    unclear: dict[object, None] = dict.fromkeys(
        function for stage in twice for function in stage.functions
    )
    spans = {stage.span for stage in stages}
    span = spans.pop() if len(spans) == 1 else None

    def open(run: Pass, skip: int) -> Iterator[Nest]:
        run = replace(
            run,
            frozen=run.frozen | frozen,
            on_error=None,
            common={**dict.fromkeys(common, run.branch), **run.common, **unclear},
            trains=run.trains and bool(span and span.scale),  # Only then do parts mix alike.
        )
        opened = [stage.elements(run.aside(i), skip) for i, stage in enumerate(stages)]
        return (nest.pack(template, items) for items in zip(*opened, strict=False))

    def spec() -> Nest:
        return nest.pack(template, [stage.element_spec() for stage in stages])

    routes = shuffles.fixed(dict.fromkeys(r for stage in stages for r in stage.routes), frozen)
    joined = _joined(stages, open, size, spec, headers=headers, routes=routes, span=span)
    if all(stage.routes for stage in stages):
        return joined
    # An input that is not shuffled numbers the others, as `enumerate` does.
    spans = {stage.span for stage in stages if stage.routes}
    span = spans.pop() if len(spans) == 1 else None
    return replace(joined, numbered=joined.numbering(), span=span and span.inexact())


def concatenated(first: Stage, second: Stage) -> Stage:
    sizes = first.size, second.size
    size = math.inf if math.inf in sizes else None if None in sizes else sum(sizes)
    headers = Headers(parts=[((), first.headers), ((), second.headers)])
    headers.by_path()  # Refuses two orders, as far as they are known yet.

    def open(run: Pass, skip: int) -> Iterator[Nest]:
        if first.size is None and skip:
            yield from itertools.islice(open(run, 0), skip, None)
            return
        last = None
        if first.size is None or skip < first.size:
            for last in first.elements(run.again(0), skip):
                yield last
        for item in second.elements(run.again(1), max(skip - (first.size or 0), 0)):
            if last is not None and nest.paths(item) != nest.paths(last):
                raise ValueError(
                    f"Dataset.concatenate: got {elements.summary(item)} after "
                    f"{elements.summary(last)}, expected elements of one structure."
                )
            last = None
            yield item

    routes = *(r.after("first") for r in first.routes), *(r.after("second") for r in second.routes)
    return _joined([first, second], open, size, first.element_spec, headers=headers, routes=routes)


def directed(
    stages: list[Stage], director: Stage, pick: Callable[[Nest, list[int]], int], stops: bool
) -> Stage:
    """For each element of `director`, one from the input that `pick` names.

    Args:
        pick: Is also given the inputs that have not ended.
        stops: Whether the pass ends with the first input that is found empty.
    """
    headers = Headers(parts=[((), stage.headers) for stage in stages])

    def open(run: Pass) -> Iterator[Nest]:
        live = {at: stage.elements(run.again(at)) for at, stage in enumerate(stages)}
        first = None
        for choice in director.elements(run):
            at = pick(choice, list(live))
            for item in itertools.islice(live.get(at, ()), 1):
                first = first or (item, nest.paths(item))
                if nest.paths(item) != first[1]:
                    raise ValueError(
                        f"Dataset: got {elements.summary(item)} from input {at} after "
                        f"{elements.summary(first[0])}, expected elements of one structure."
                    )
                yield item
                break
            else:
                live.pop(at, None)
                if stops or not live:
                    return

    endless = [stage.size == math.inf for stage in (director, *stages)]
    size = math.inf if all(endless) else None
    routes = (*director.routes, *(r.after(at) for at, s in enumerate(stages) for r in s.routes))
    origin = Origin(any(stage.origin.repeats for stage in stages))
    fields = {"headers": headers, "routes": routes, "origin": origin}
    return _joined([*stages, director], replayed(open), size, stages[0].element_spec, **fields)
