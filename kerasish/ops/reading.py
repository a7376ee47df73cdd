"""Listens to the reads of variables, which go through the open tapes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.types import Tensor
from kerasish.tracking.variable import Variable, open_tapes

Read = Callable[[Variable, Tensor], Tensor]


@dataclass(eq=False)
class Reader:
    """Stands among the open tapes, and records nothing."""

    read: Read
    spent: bool = True
    is_inside_call: bool = True  # So that, if it is the first, variables are not lent to it.
    _neighbours: list[Any] = field(default_factory=list)


@contextmanager
def reading_through(read: Read) -> Iterator[None]:
    token = open_tapes.set((*open_tapes.get(), Reader(read)))
    try:
        yield
    finally:
        open_tapes.reset(token)
