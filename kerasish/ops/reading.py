"""Stand-ins for tapes and frames, for code that listens to a computation or repeats it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.types import Tensor
from kerasish.graph.frame import Frame, current_frame
from kerasish.tracking.variable import Variable, open_tapes

Read = Callable[[Variable, Tensor], Tensor]


@dataclass(eq=False)
class Reader:
    """Stands among the open tapes, and records nothing."""

    read: Read
    spent: bool = True
    is_inside_call: bool = True  # So that, if it is the first, variables are not lent to it.
    _neighbours: list[Any] = field(default_factory=list)


class OutsideFrame(Frame):
    """Users' code in it behaves as outside any call, and the layers that it calls add no losses."""

    def __init__(self) -> None:
        super().__init__()
        self.stamp = 0
        self.exposing = self.masked = True


def is_inside_call() -> bool:
    frame = current_frame.get()
    return frame is not None and not (isinstance(frame, OutsideFrame) and frame.exposing)


@contextmanager
def reading_through(read: Read) -> Iterator[None]:
    token = open_tapes.set((*open_tapes.get(), Reader(read)))
    try:
        yield
    finally:
        open_tapes.reset(token)
