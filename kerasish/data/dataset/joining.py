"""Stages with several inputs."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.dataset import elements
from kerasish.data.dataset.passes import Pass
from kerasish.data.dataset.stage import Open, Size, Stage, of_columns


def _joined(stages: list[Stage], open: Open, size: Size, spec: Callable, headers: dict) -> Stage:
    gathered: dict[str, Any] = {
        field: tuple(dict.fromkeys(x for stage in stages for x in getattr(stage, field)))
        for field in ("functions", "shuffles", "splittable", "cut_from")
    }
    is_batched = any(stage.is_batched for stage in stages)
    depth = max(stage.depth for stage in stages) + 1
    return Stage(open, size, spec, is_batched=is_batched, depth=depth, headers=headers, **gathered)


def zipped(template: Nest, stages: list[Stage]) -> Stage:
    sizes = [stage.size for stage in stages]
    size: Size = None if None in sizes else min(sizes)
    headers = {
        outer + inner: names
        for outer, stage in zip(nest.paths(template), stages, strict=True)
        for inner, names in stage.headers.items()
    }
    if all(stage.is_in_order and stage.size == size for stage in stages):
        return of_columns(nest.pack(template, [s.columns for s in stages]), size, headers)
    shuffles = [one for stage in stages for one in stage.shuffles if not one.is_seeded]
    if len(set(shuffles)) < len(shuffles):
        warn(
            "Dataset.zip: several inputs come from one shuffle, and each gets an order of its "
            "own, so their elements do not belong together. To keep pairs, zip before you "
            "shuffle. For independent orders, call shuffle once for each input."
        )

    def open(run: Pass, skip: int) -> Iterator[Nest]:
        opened = [stage.elements(run.aside(i), skip) for i, stage in enumerate(stages)]
        return (nest.pack(template, items) for items in zip(*opened, strict=False))

    def spec() -> Nest:
        return nest.pack(template, [stage.element_spec() for stage in stages])

    return _joined(stages, open, size, spec, headers)


def concatenated(first: Stage, second: Stage) -> Stage:
    sizes = first.size, second.size
    size = math.inf if math.inf in sizes else None if None in sizes else sum(sizes)
    for path, names in first.headers.items():
        if (others := second.headers.get(path, names)) != names:
            raise ValueError(
                f"Dataset.concatenate: got the columns {frames.listed(others)} after "
                f"{frames.listed(names)}, expected the same in the same order."
            )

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

    headers = {**first.headers, **second.headers}
    return _joined([first, second], open, size, first.element_spec, headers)
