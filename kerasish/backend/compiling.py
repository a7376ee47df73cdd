"""Running a step without waiting for it, and compiling one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from kerasish.base.types import Tensor

Program = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Compiling(Protocol):
    """An optional capability."""

    def gpu_count(self) -> int: ...

    def free_memory(self) -> int:
        """Of the current device, in bytes. 0 if data is not to be kept there."""

    def is_asynchronous(self, x: Tensor) -> bool:
        """Whether reading `x` would wait for a device."""

    def read_later(self, x: Tensor) -> Callable[[bool], np.ndarray | None]:
        """Starts a copy to the host. The function gives it; or None, unless told to wait."""

    def fill(self, x: Tensor, number: float) -> None:
        """In place."""

    def can_replay(self) -> bool:
        """Whether the current device can launch all the kernels of a program at once."""

    def compile_program(
        self,
        function: Program,
        arguments: Sequence[Tensor],
        renewed: Sequence[Tensor],
        around_operator: Callable[[], AbstractContextManager[Any]] = ...,
    ) -> Callable[[bool, dict], tuple[Program, list[Tensor]]]:
        """Traces `function` at these sizes, on stand-ins, so that no tensor changes.

        Calling the result gives a program, and the other tensors that `function` used: the program
        takes them after the arguments, and changes them as it did. The call says whether to use a
        compiler, or only to replay, and has a dict that is the same for programs that take turns.
        By then, `renewed` has those of them that will be other tensors at each run.
        `around_operator` encloses the backend's own work on each operator.
        """

    def layout_of(self, x: Tensor) -> tuple | None:
        """All about an input, but its values, that a program is made for. None if it takes none."""

    def library_settings(self) -> tuple:
        """The backend's global settings that a program is made for."""

    def is_constant(self, x: object) -> bool:
        """Whether it is an object of the backend's that never changes, such as a dtype."""

    def is_library_optimizer(self, x: object) -> bool:
        """Whether it is one of the backend's own optimizers."""
