"""The one way into torch's `make_fx`, for a step that is compiled and a function that is saved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kerasish.backend.torch import private
from kerasish.backend.traces import BRANCHING, UnknownValueError
from kerasish.base import nest

READS = {"__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
_FROM_LISTS = {"as_tensor", "asarray", "new_tensor", "tensor"}


def is_traced(x: object) -> bool:
    return hasattr(x, private.FAKE_MODE)


@contextmanager
def outside() -> Iterator[None]:
    """Inside, tensors are real."""
    with private.no_overrides(), private.no_dispatch_modes(), private.no_python_dispatcher():
        yield


def unknown_value() -> UnknownValueError:
    return UnknownValueError(
        "Python or NumPy was given the value of a tensor or a variable, which is not known while "
        f"tracing. Compute with kerasish.ops. {BRANCHING}"
    )


class FxTrace(TorchFunctionMode):
    """Runs a function on tensors without values, and keeps it from reading those of real ones."""

    # What may be asked of a traced tensor. torch answers if it knows, or makes up a symbol.
    traced_reads = frozenset(READS - {"__array__", "numpy", "tolist"})

    def make_graph(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def guarded(*placeholders: torch.Tensor) -> Any:
            with self:
                return function(*placeholders)

        return private.proxy_tensor.make_fx(guarded, **options)(*arguments)

    def constant(self, x: torch.Tensor) -> torch.Tensor | None:
        """The real tensor behind `x`, if its values are the same in every run."""
        return None

    def refuse_reads(self, name: str, args: tuple, kwargs: dict) -> None:
        if name in READS and not (is_traced(args[0]) and name in self.traced_reads):
            raise unknown_value()
        if name in _FROM_LISTS:
            lists = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
            listed = (x for x in nest.flatten(lists) if isinstance(x, torch.Tensor))
            if any(not is_traced(x) and self.constant(x) is None for x in listed):
                raise UnknownValueError(
                    f"torch.{name} would copy the present values of the variables in its list. "
                    "Use ops.stack."
                )

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        self.refuse_reads(getattr(func, "__name__", ""), args, kwargs or {})
        return func(*args, **kwargs or {})
