"""Substitutes for tapes and call contexts, for code that listens to a computation or repeats it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.context import CallContext, context
from kerasish.base.types import Tensor
from kerasish.tracking.variable import Variable

Read = Callable[[Variable, Tensor], Tensor]


@dataclass(eq=False)
class Reader:
    """Stands among the open tapes, and records nothing."""

    read: Read
    spent: bool = True
    is_inside_call: bool = True  # So that, if it is the first, it gets the storage and no alias.
    _neighbours: list[Any] = field(default_factory=list)


class OutsideCall(CallContext):
    """Users' code in it behaves as outside any call, and the layers that it calls add no losses."""

    def __init__(self) -> None:
        super().__init__()
        self.stamp = 0
        self.in_user_code = self.masked = True


def is_inside_call() -> bool:
    running = context.call
    return running is not None and not (isinstance(running, OutsideCall) and running.in_user_code)


def reading_through(read: Read) -> AbstractContextManager[None]:
    return context.setting(tapes=(*context.tapes, Reader(read)))
