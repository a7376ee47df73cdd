"""Checks of tensors' values, for when the values cannot be read now: in a trace, or on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kerasish.base.types import Tensor

# Takes a boolean tensor that must be true throughout, and what is wrong if it is not. A caller
# goes on with values that are made safe, since the kernels after it run either way.
Require = Callable[[Tensor, str], None]
deferred_checks: ContextVar[Require | None] = ContextVar("deferred_checks", default=None)


@contextmanager
def deferring_to(require: Require | None) -> Iterator[None]:
    token = deferred_checks.set(require)
    try:
        yield
    finally:
        deferred_checks.reset(token)
