"""The base class of metrics."""

import functools
from collections.abc import Callable
from typing import Any

from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, naming, nest, registry
from kerasish.base.configurable import Configurable
from kerasish.base.types import DType, Identifier, Shape, Tensor
from kerasish.graph.frame import at_boundary, exposed
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, adopt

family = registry.Family("metric", "keras.metrics")
serialize, deserialize = registry.serialize, family.deserialize

_RUNNING = "_kerasish_running"


def is_running_result(value: object) -> bool:
    """Whether `value` came from a metric's `result`, and so covers every batch so far."""
    return kernels.is_tensor(value) and bool(kernels.get_tag(value, _RUNNING))


def _marked_as_running(result: Callable[..., Any]) -> Callable[..., Any]:
    def mark(value: Any) -> Any:
        if kernels.is_tensor(value) or isinstance(value, Variable):
            value = kernels.copy(as_tensor(value))  # A later reset must not change it.
            kernels.set_tag(value, _RUNNING, True)
        return value

    @functools.wraps(result)
    def marked(self: "Metric") -> Any:
        with kernels.recording(False):
            return exposed(nest.map_leaves(mark, result(self)))

    return marked


def updates_state(update: Callable[..., None]) -> Callable[..., None]:
    """Runs a built-in `update_state` on plain tensors, recording no history."""

    @functools.wraps(update)
    def run(*args: Any, **kwargs: Any) -> None:
        with kernels.recording(False):
            at_boundary(update, *args, **kwargs)

    return run


class Metric(StateHolder, Configurable):
    """Subclasses keep state in variables, and define `update_state` and `result`.

    Args:
        dtype: The dtype of the result.
        name: The key in the logs. By default the class's name in snake case.
    """

    # Whether one update with many batches equals an update with each, so that a step may queue
    # them.
    _kerasish_additive = False

    def __init__(self, dtype: DType = None, name: str | None = None) -> None:
        self.name = name or naming.snake_case(type(self).__name__)
        self.dtype = dtypes.standardize_dtype(dtype)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "result" in vars(cls):
            cls.result = _marked_as_running(cls.result)  # type: ignore[method-assign]

    def _kerasish_constructed(self) -> None:
        if "dtype" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")

    def add_variable(
        self,
        shape: Shape = (),
        initializer: Identifier = "zeros",
        dtype: DType = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """State that `reset_state` zeroes. It is not among a model's weights."""
        dtype = dtype or getattr(self, "dtype", None)
        variable = Variable(initializer or "zeros", shape, dtype, False, name=name or "state")
        return adopt(self, variable)

    def add_weight(
        self,
        shape: Shape = (),
        initializer: Identifier = None,
        dtype: DType = None,
        name: str | None = None,
    ) -> Variable:
        return self.add_variable(shape, initializer, dtype, name=name)

    def _add_total(self, name: str, shape: Shape = ()) -> Variable:
        # float32 stops counting at 2**24.
        return self.add_variable(shape, dtype="float64", name=name)

    @property
    def variables(self) -> list[Variable]:
        """Its own state, then that of the metrics on its attributes."""
        held = [item for _, item in self._kerasish_holdings()]
        inner = [v for item in held if isinstance(item, Metric) for v in item.variables]
        return [item for item in held if isinstance(item, Variable)] + inner

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update_state.")

    def result(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset_state(self) -> None:
        for variable in self.variables:
            variable.assign(kernels.full(variable.shape, 0, variable.dtype))

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        self.update_state(*args, **kwargs)
        return self.result()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"
