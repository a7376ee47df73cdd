"""Checks of tensors' values. The context decides whether one is read at once, or later."""

from collections.abc import Callable

from kerasish.base.context import context
from kerasish.base.types import Tensor


def check(holds: Tensor, message: str, explain: Callable[[], Exception] | None = None) -> None:
    """A ValueError unless `holds` is true throughout. `explain` may read values for a better one.

    It may return although the check fails, so go on only with values that are safe either way.
    """
    execution = context.execution
    if explain is None or execution.defers_checks:
        execution.require(holds, message)
    elif not holds.all():
        raise explain()


def values_are_readable() -> bool:
    """False in a trace, and in a step that must not wait for its device."""
    return not context.execution.defers_checks
