"""The base class of metrics."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import naming, nest, policies, ranks, registry, tracebacks
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe
from kerasish.base.signatures import replace_method
from kerasish.base.types import Config, DType, Identifier, Shape, Tensor
from kerasish.graph.boundary import at_boundary, user_tensors
from kerasish.losses.alignment import spares_first_axis
from kerasish.losses.left_out import Reader
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import stateless
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, adopt

family = registry.Family("metric", "keras.metrics")
serialize, deserialize = registry.renaming(registry.serialize, "metric"), family.deserialize

_RUNNING = "_kerasish_running"


def is_running_result(value: object) -> bool:
    """Whether `value` came from a metric's `result`, and so covers every batch so far."""
    return kernels.is_tensor(value) and bool(kernels.get_tag(value, _RUNNING))


def set_running_result(value: Tensor, is_running: bool) -> None:
    kernels.set_tag(value, _RUNNING, is_running)


def _marked_as_running(result: Callable[..., Any]) -> Callable[..., Any]:
    def mark(value: Any) -> Any:
        if kernels.is_tensor(value) or isinstance(value, Variable):
            value = kernels.copy(as_tensor(value))  # A later reset must not change it.
            set_running_result(value, True)
        return value

    @functools.wraps(result)
    def marked(self: "Metric") -> Any:
        with kernels.recording(False):
            return user_tensors(nest.map_leaves(mark, result(self)))

    return marked


def updates_state(update: Callable[..., None]) -> Callable[..., None]:
    """Runs a built-in `update_state` on plain tensors, recording no history."""

    @functools.wraps(update)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            with kernels.recording(False):
                at_boundary(update, *args, **kwargs)
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    return run


def _has_own_update(cls: type) -> bool:
    """Whether its `update_state` is not that of another metric class. A mixin's counts."""
    definer = next(base for base in cls.__mro__ if "update_state" in vars(base))
    return definer is cls or not issubclass(definer, Metric)


def _for_whole_batch(update: Callable[..., Any]) -> Callable[..., Any]:
    """In a divided step, every process's metric takes in the rows of all."""

    @functools.wraps(update)
    def run(self: "Metric", *args: Any, **kwargs: Any) -> Any:
        if not batch.is_divided():
            return update(self, *args, **kwargs)
        if len(args) > 1 and self._kerasish_sums_rows(args[1]):
            own = functools.partial(update, self, *args, **kwargs)
            return batch.add_up_over_batch(self, own, (args, kwargs))
        with kernels.recording(False):
            in_order = not is_built_in(type(self)) or self._kerasish_wraps_user_code
            args, kwargs = batch.whole_batch(describe(self), (args, kwargs), in_order)
        with batch.undivided():
            return update(self, *args, **kwargs)

    return run


class Metric(StateHolder, Configurable, built_in=True):
    """A measure that is gathered over batches, and that training reports but does not lower.

    A subclass keeps its state in variables, and defines `update_state` and `result`. Calling a
    metric does one after the other, and so gives the result over all batches since `reset_state`.

    Args:
        dtype: The dtype of the result.
        name: The key in the logs. With None, the class's name in snake case.

    >>> class Rows(kerasish.Metric):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.rows = self.add_variable(name="rows")
    ...     def update_state(self, y_true, y_pred, sample_weight=None):
    ...         self.rows.assign_add(len(y_true))
    ...     def result(self):
    ...         return self.rows.value
    >>> metric = Rows()
    >>> metric.update_state(np.ones(3), np.ones(3))
    >>> float(metric(np.ones(2), np.ones(2)))
    5.0
    """

    # Whether one update with many batches equals an update with each, so that a step may queue
    # them.
    _kerasish_additive = False
    _kerasish_runs: Any = None  # Those that take turns with it: see `training/metric_turns.py`.
    _kerasish_wraps_user_code = False
    _kerasish_reads: Reader = "user"
    _kerasish_has_classes_last = False  # Whether it takes labels, and has no `axis` for the scores.

    def __init__(self, dtype: DType = None, name: str | None = None) -> None:
        self.name = name or naming.snake_case(type(self).__name__)
        self.dtype = policies.full_dtype(dtype)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "result" in vars(cls):
            replace_method(cls, "result", _marked_as_running)
        # `_kerasish_delegates` marks a class whose `update_state` only calls that of other metrics.
        if ranks.count() > 1 and "_kerasish_delegates" not in vars(cls) and _has_own_update(cls):
            replace_method(cls, "update_state", _for_whole_batch)

    def _kerasish_sums_rows(self, y_pred: Any) -> bool:
        """Whether its state is known to be sums of what each row gives by itself."""
        is_additive = is_built_in(type(self)) and self._kerasish_additive
        return is_additive and spares_first_axis(getattr(self, "axis", -1), y_pred)

    def _kerasish_heeds_mask(self, y_pred: Tensor) -> bool:
        """Whether it is known to leave out every position that the mask of `y_pred` does."""
        is_vector = y_pred.ndim == 1 and self._kerasish_additive and is_built_in(type(self))
        return is_vector or self._kerasish_sums_rows(y_pred)

    def _kerasish_other_state(self) -> Config:
        """A copy of what a built-in one keeps outside variables."""
        return {}

    def _kerasish_set_other_state(self, state: Config) -> None:
        """Takes what `_kerasish_other_state` gave."""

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
        initializer = "zeros" if initializer is None else initializer
        variable = Variable(initializer, shape, dtype, False, False, aggregation, name or "state")
        variable.path = naming.path(getattr(self, "name", ""), variable.name)
        return adopt(self, variable)

    def add_weight(
        self,
        shape: Shape = (),
        initializer: Identifier = None,
        dtype: DType = None,
        name: str | None = None,
    ) -> Variable:
        """`add_variable`, by the name that a layer has for it."""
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
        """Adds a batch to the state. Most metrics take `(y_true, y_pred, sample_weight=None)`."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state.")

    def result(self) -> Tensor:
        """The measure over all batches since `reset_state`. It leaves the state as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset_state(self) -> None:
        """Sets every variable to 0. `fit` calls it before each epoch, and before validation."""
        self._kerasish_ledger.pending = ()  # What a restore still holds for it is void too.
        for variable in self.variables:
            variable.assign(kernels.full(variable.shape, 0, variable.dtype))

    # --- The same three on given values. The metric's own stay as they are.

    def _kerasish_on(self, values: Sequence[Any], run: Callable[[], Any]) -> tuple[Any, list]:
        """What `run` gives, and the values that it leaves."""
        if type(self)._kerasish_other_state is not Metric._kerasish_other_state:
            raise NotImplementedError(f"{describe(self)} keeps state that is in no variable.")
        own = self.variables
        with stateless.scope_for(self, metric_variables=(own, values)) as scope:
            result = run()
            own = self.variables  # The first batch may have decided their shapes.
        return result, scope.values_of(own)

    def stateless_update_state(
        self, metric_variables: Sequence[Any], *args: Any, **kwargs: Any
    ) -> list[Tensor]:
        """The values that `variables` would have after an update, had they these."""
        return self._kerasish_on(metric_variables, lambda: self.update_state(*args, **kwargs))[1]

    def stateless_result(self, metric_variables: Sequence[Any]) -> Tensor:
        """What `result` would give if `variables` had these values."""
        return self._kerasish_on(metric_variables, self.result)[0]

    def stateless_reset_state(self) -> list[Tensor]:
        """The values that `variables` would have after `reset_state`."""
        return self._kerasish_on(self.variables, self.reset_state)[1]

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        self.update_state(*args, **kwargs)
        return self.result()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"
