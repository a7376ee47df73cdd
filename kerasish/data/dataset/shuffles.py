"""What a stage knows of the shuffles before it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from kerasish.data.lining_up import HandPasses


@dataclass(eq=False)
class Shuffle:
    """One call of `Dataset.shuffle`."""

    buffer: int
    seed: int | None
    fixed_seed: int  # Gives the one order in which splits read it.
    source: object  # The stage before it.
    size: float | None
    holds_several: bool  # Whether its elements are known to be more than inputs.
    passes: int = 0
    by_hand: HandPasses = field(default_factory=HandPasses)

    @property
    def key(self) -> Hashable:
        """The same for shuffles that are meant to be in step."""
        return self if self.seed is None else (self.seed, self.buffer_used, self.size)

    @property
    def buffer_used(self) -> float:
        return min(self.buffer, self.size or self.buffer)


# The sides of a `concatenate`, or the number of an input that is sampled from.
Step = Literal["repeat", "first", "second"] | int


@dataclass(frozen=True)
class Route:
    """The way from a shuffle to a later stage, as far as it decides the order in a pass."""

    shuffle: Shuffle
    steps: tuple[Step, ...] = ()
    is_fixed: bool = False

    def after(self, step: Step) -> "Route":
        return replace(self, steps=(*self.steps, step))

    @property
    def can_be_split(self) -> bool:
        return "repeat" not in self.steps


def fixed(routes: Iterable[Route], shuffles: frozenset[Shuffle]) -> tuple[Route, ...]:
    return tuple(replace(one, is_fixed=True) if one.shuffle in shuffles else one for one in routes)


@dataclass(frozen=True)
class Span:
    """Where a stage's elements are in a shuffle's fixed order, if their own order means nothing."""

    shuffle: Shuffle
    start: int = 0
    stop: int | None = None
    scale: int | None = 1  # The shuffle's elements in each of the stage's. None if that varies.

    def batched(self, size: int) -> "Span":
        return replace(self, scale=self.scale and self.scale * size)

    def inexact(self) -> "Span":
        return replace(self, scale=None)

    def cut(self, start: int, count: int | None) -> "Span":
        if self.scale is None:
            return self
        first = self.start + start * self.scale
        stops = self.stop, None if count is None else first + count * self.scale
        stop = min((stop for stop in stops if stop is not None), default=None)
        return replace(self, start=first, stop=stop)
