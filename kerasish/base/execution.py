"""What the code in a step may ask of whichever executor runs it."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from kerasish.base.types import Tensor

Choice = TypeVar("Choice")


class Counter(Protocol):
    number: float


class Execution:
    """The eager answers. A step on a device, or one that is being traced, gives others."""

    # Whether tensors' values cannot be read now. Checks then go to `require`, and the code goes
    # on with values that it has made safe, since the kernels after a check run either way.
    defers_checks = False
    is_for_compiler = True  # Of a trace. If not, its kernels will be run as they are.

    def require(self, holds: Tensor, message: str) -> None:
        """`holds` has to be true throughout, and `message` says what is wrong if it is not."""
        if not holds.all():
            raise ValueError(message)

    def gate(self) -> Tensor | None:
        """Whether every check so far has held, or None if each was read at once."""
        return None

    def number(self, compute: Callable[[], float]) -> Tensor:
        """A number that changes from step to step. A captured step gives a scalar tensor."""
        return compute()

    def choice(self, compute: Callable[[], Choice]) -> Choice:
        """A value to branch on. A step is captured once for each."""
        return compute()

    def proves(self, proof: Callable[[float], bool], number: Tensor) -> bool:
        """Whether `proof` holds for a `number`. False where Python cannot ask before each run."""
        return proof(number)

    def when_done(self, action: Callable[[], None]) -> None:
        """For Python's part, once the kernels so far have been launched."""
        action()

    def advance(self, counter: Counter, compute: Callable[[], float]) -> None:
        """Sets a `HostScalar`. It is set back if the step turns out to have failed."""
        counter.number = compute()


EAGER = Execution()
