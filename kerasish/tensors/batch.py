"""The whole batch, for code that may have only some of its rows. The context decides.

In one process each of these is the identity. `use` names the caller, for messages.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

from kerasish.backend.selection import kernels
from kerasish.base import seeds
from kerasish.base.context import context
from kerasish.base.types import Nest, Tensor

Result = TypeVar("Result")
Gradients = Sequence[Tensor | None]


class BatchShard(Protocol):
    """One process's part in a step that several run. `distribution/shard.py` has the details."""

    counts: list[int]  # Of rows, by rank.
    weight: float  # This process's fraction of them.
    is_watched: bool
    apart: float | None  # See `part_kept_apart`.

    def sum(self, use: str, x: Tensor) -> Tensor: ...
    def whole(self, use: str, arguments: Nest, in_order: bool) -> Nest: ...
    def own_rows(self, use: str, x: Tensor, like: Tensor) -> Tensor: ...
    def add_up(self, metric: Any, update: Callable[[], Result], arguments: Nest) -> Result: ...
    def gradients(
        self, target: Tensor, sources: Sequence[Tensor], upstream: Sequence[Tensor] | None
    ) -> Gradients: ...
    def update(self, optimizer: Any, gradients: Gradients, variables: list[Any]) -> None: ...
    def seed(self, shape: Sequence[int], seed: seeds.Seed) -> int: ...
    def draw(
        self, make: Callable[[int], Tensor], shape: Sequence[int], seed: seeds.Seed, rows: Tensor
    ) -> Tensor: ...
    def unwatched(self) -> AbstractContextManager[None]: ...


def is_divided() -> bool:
    """Whether other processes have a part in this step."""
    return context.shard is not None


def is_watched() -> bool:
    """Whether rows are being followed. Then a shortcut that reorders them stops the dividing."""
    return context.shard is not None and context.shard.is_watched


def part_kept_apart() -> float | None:
    """This process's fraction of the rows, if only the library's code reads the step's loss.

    Then each process may have a loss of its own, such that their mean by rows is the batch's, and
    `add_up_over_batch` exchanges nothing until someone reads the metrics.
    """
    return None if context.shard is None else context.shard.apart


def undivided() -> AbstractContextManager[None]:
    """Around code that has been given the whole batch."""
    return context.setting(shard=None)


def only_checking() -> AbstractContextManager[None]:
    """Around code that reads values to warn or to raise, and passes nothing on."""
    return nullcontext() if context.shard is None else context.shard.unwatched()


def rows_in_batch(rows_here: int) -> int:
    return rows_here if context.shard is None else sum(context.shard.counts)


def sum_over_batch(use: str, x: Tensor) -> Tensor:
    """From a sum over the rows that are here. It is differentiable."""
    return x if context.shard is None else context.shard.sum(use, x)


def whole_batch(use: str, arguments: Nest, in_order: bool = True) -> Nest:
    """Rows are joined. A single number stands for a mean over them, or for how many there are."""
    return arguments if context.shard is None else context.shard.whole(use, arguments, in_order)


def own_rows(use: str, x: Tensor, like: Tensor) -> Tensor:
    """The reverse of `whole_batch`, if `x` has as many rows as that would give `like`."""
    return x if context.shard is None else context.shard.own_rows(use, x, like)


def add_up_over_batch(metric: Any, update: Callable[[], Result], arguments: Nest) -> Result:
    """Runs `update`, which adds sums over the rows of `arguments` to the metric's variables."""
    return update() if context.shard is None else context.shard.add_up(metric, update, arguments)


def gradients_over_batch(
    target: Tensor, sources: Sequence[Tensor], upstream: Sequence[Tensor] | None = None
) -> Gradients:
    """For an optimizer, which must get them next. They are joined during the backward pass."""
    if context.shard is None:
        return kernels.gradients([target], sources, upstream)
    return context.shard.gradients(target, sources, upstream)


def updated_over_batch(optimizer: Any, gradients: Gradients, variables: list[Any]) -> bool:
    """Whether the optimizer has now been called again, with the whole batch's gradients."""
    if (shard := context.shard) is not None:
        shard.update(optimizer, gradients, variables)
    return shard is not None


def seed_for_rows(shape: Sequence[int], seed: seeds.Seed) -> int:
    """The seed of a draw. Processes have different ones if this shape can hold their rows."""
    return seeds.next_seed(seed) if context.shard is None else context.shard.seed(shape, seed)


def draw_for_rows(
    make: Callable[[int], Tensor], shape: Sequence[int], seed: seeds.Seed, rows: Tensor = None
) -> Tensor:
    """`make(seed_for_rows(...))`, which is noise, or else changes each of `rows` by itself."""
    shard = context.shard
    return make(seeds.next_seed(seed)) if shard is None else shard.draw(make, shape, seed, rows)
