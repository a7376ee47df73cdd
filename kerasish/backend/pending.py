"""A training step that runs before its checks are read: compiled, or queued on a GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from kerasish.base.contexts import setting
from kerasish.base.types import Tensor


class HostWork:
    """The part of a step that Python computes. A compiled step has to repeat it at each run."""

    def number(self, compute: Callable[[], float]) -> Any:
        """A number that changes from step to step. A compiled step gives a scalar tensor."""
        return compute()

    def choice(self, compute: Callable[[], Any]) -> Any:
        """A value to branch on. A step is compiled once for each."""
        return compute()

    def advance(self, counter: Any, compute: Callable[[], float]) -> None:
        """Sets a `HostScalar`. It is set back if the step turns out to have failed."""
        counter.number = compute()

    def gate(self) -> Tensor | None:
        """Whether every check so far has held, or None if each was read at once."""
        return None


host_work: ContextVar[HostWork] = ContextVar("host_work", default=HostWork())  # noqa: B039
# While set, a kernel that changes a tensor in place does so only if this scalar is true. Its
# numbers may then be scalar tensors.
write_gate: ContextVar[Tensor | None] = ContextVar("write_gate", default=None)


def writing_if(gate: Tensor | None) -> AbstractContextManager[None]:
    return setting(write_gate, gate)
