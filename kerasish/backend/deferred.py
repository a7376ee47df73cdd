"""Checks of tensors' values, for when the values cannot be read now: in a trace, or on a GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from kerasish.base.contexts import setting
from kerasish.base.types import Tensor

# Takes a boolean tensor that must be true throughout, and what is wrong if it is not. A caller
# goes on with values that are made safe, since the kernels after it run either way.
Require = Callable[[Tensor, str], None]
deferred_checks: ContextVar[Require | None] = ContextVar("deferred_checks", default=None)


def deferring_to(require: Require | None) -> AbstractContextManager[None]:
    return setting(deferred_checks, require)
