"""Runs a loop's iterations, and decides where the values for its backward pass are kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.tracking.variable import Variable, open_tapes

# Takes the state and one iteration's input. Gives the new state and the iteration's outputs.
Step = Callable[[Sequence[Tensor], Any], tuple[list[Tensor], list[Tensor]]]


class _Reader:
    """Stands among the open tapes, since variables are read through those. It records nothing."""

    spent = is_inside_call = True

    def __init__(self, read: Callable[[Variable, Tensor], Tensor]) -> None:
        self.read = read
        self._neighbours: list[Any] = []


@contextmanager
def reading_through(read: Callable[[Variable, Tensor], Tensor]) -> Iterator[None]:
    token = open_tapes.set((*open_tapes.get(), _Reader(read)))
    try:
        yield
    finally:
        open_tapes.reset(token)


class Iterations:
    def __init__(
        self, owner: str, step: Step, state: list[Tensor], swap_memory: bool, recompute: bool
    ) -> None:
        checks.unsupported(owner, swap_memory=swap_memory, recompute=recompute)
        self.step, self.state, self.count = step, state, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def advance(self, x: Any) -> list[Tensor]:
        self.state, outputs = self.step(self.state, x)
        self.count += 1
        return outputs
