"""Recording a function as a graph, and running its operators. `export/graph.py` has the form."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor


class TracingError(RuntimeError):
    """A function does something that its graph could not repeat.

    It is no TypeError, since torch's arithmetic would replace that by one of its own.
    """


class UnknownValueError(TracingError):
    """Python needs a value or a size that will differ from run to run."""


BRANCHING = (
    "Use ops.cond to branch, ops.while_loop, ops.fori_loop or ops.scan to loop, and ops.where to "
    "choose elements."
)


class Traces(Protocol):
    """An optional capability."""

    def recorder(self, differentiates: bool = False) -> Any:
        """A new recorder: see `torch/traces_recorder.py`."""

    def is_traced(self, x: Tensor) -> bool:
        """Whether it is a trace's tensor, which has no values."""

    def outside_trace(self) -> AbstractContextManager[Any]:
        """While a function is recorded or compiled, lets tensors be real again."""

    def run_operator(self, name: str, arguments: dict[str, Any]) -> Any:
        """Runs one of the backend's own operators, such as "aten.add.Tensor"."""

    def is_allowed_operator(self, name: str) -> bool:
        """Whether a file may name it: it computes on its arguments, and touches nothing else."""

    def operator_constant(self, kind: str, name: str | None) -> Any:
        """The "dtype", "layout", "memory_format" or "device" that a recorder wrote as `name`."""

    def size_function(self, name: str) -> Any:
        """The function behind a name in a recorded size, for ints and for free sizes."""

    def free_range(self, start: Any, stop: Any, step: Any) -> Any:
        """As NumPy's `arange`, in int64 or float64, for bounds of which some are free."""

    def device_name(self) -> str:
        """Where new tensors go, such as "cpu" or "cuda:0"."""
