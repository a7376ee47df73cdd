"""`tf.Variable` and `tf.Module`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

from kerasish import ops, tracking
from kerasish.base import naming, shapes
from kerasish.base.types import Tensor
from kerasish.tensorflow import arrays
from kerasish.tensorflow.dtypes import as_dtype
from kerasish.tensorflow.kinds import Kind
from kerasish.tensorflow.tensors import is_strings, namespace
from kerasish.tracking import paths
from kerasish.tracking.trackable import Trackable

VariableAggregation = namespace(
    "VariableAggregation",
    **{name.upper(): name for name in ("none", "sum", "mean", "only_first_replica")},
)
VariableSynchronization = namespace(
    "VariableSynchronization",
    **{name.upper(): name for name in ("auto", "none", "on_write", "on_read")},
)


def _assigning(name: str) -> Callable[..., Any]:
    method = getattr(tracking.Variable, name)

    def assign(
        self: Any, *args: Any, use_locking: Any = None, name: Any = None, read_value: Any = True,
        **kwargs: Any,
    ) -> Any:  # fmt: skip
        return method(self, *args, **kwargs)

    return functools.wraps(method)(assign)


class Variable(tracking.Variable, metaclass=Kind):
    """A `kerasish.Variable` with TensorFlow's arguments. An array keeps its dtype.

    Args:
        initial_value: Numbers, or a function without arguments that returns them.
        trainable: Whether tapes watch it. By default they do, unless `synchronization` is
            "on_read".
        validate_shape: Has no effect: a variable always keeps the shape of its first value.
        name: For listings and messages.
        dtype: What to convert the first value to.
        constraint: A function that an optimizer applies to it after each update.
        synchronization: One of `tf.VariableSynchronization`.
        aggregation: One of `tf.VariableAggregation`.
        shape: The first value is checked against it. It frees no size for later values.

    >>> import kerasish.tensorflow as tf
    >>> tf.Variable([1, 2]).assign_add([10, 10]).numpy().tolist()
    [11, 12]
    """

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        *,
        name: str | None = None,
        dtype: Any = None,
        constraint: Any = None,
        synchronization: str = "auto",
        aggregation: str = "none",
        shape: Any = None,
    ) -> None:
        if initial_value is None:
            raise ValueError("Variable: got no initial_value, expected a tensor or an array.")
        value = initial_value() if callable(initial_value) else initial_value
        value = arrays.convert_to_tensor(value, dtype)
        if is_strings(value):
            raise TypeError("Variable: got strings, expected numbers. Keep them on an attribute.")
        shapes.TensorShape(value.shape).assert_is_compatible_with(shape)
        super().__init__(
            value,
            dtype=value.dtype,
            trainable=synchronization != "on_read" if trainable is None else trainable,
            autocast=False,
            name=name,
            constraint=constraint,
            aggregation=aggregation,
            synchronization=synchronization,
        )
        self.dtype = as_dtype(self.dtype)

    @staticmethod
    def _holds(x: object) -> bool:
        return isinstance(x, tracking.Variable)

    assign, assign_add, assign_sub = map(_assigning, ("assign", "assign_add", "assign_sub"))

    deref = tracking.Variable.ref

    def read_value(self) -> Tensor:
        """The value as of now."""
        return ops.copy(self)

    def scatter_nd_update(self, indices: Any, updates: Any) -> Self:
        """Assigns `updates[i]` at the coordinates `indices[i]`."""
        return self.assign(arrays.tensor_scatter_nd_update(self, indices, updates))

    def scatter_nd_add(self, indices: Any, updates: Any) -> Self:
        """Adds `updates[i]` at the coordinates `indices[i]`."""
        return self.assign(arrays.tensor_scatter_nd_add(self, indices, updates))

    def scatter_nd_sub(self, indices: Any, updates: Any) -> Self:
        """Subtracts `updates[i]` at the coordinates `indices[i]`."""
        return self.assign(arrays.tensor_scatter_nd_sub(self, indices, updates))


class _Overridable:
    """A view that a subclass may replace by an attribute, as in `self.weights = tf.Variable(0)`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.view = getattr(Trackable, name)

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        return self if module is None else self.view.fget(module)


def _steps(path: str) -> list[tuple[int, str]]:
    return [(int(step) if step.isdecimal() else -1, step) for step in path.split(".")]


def _by_name(owner: Trackable, seen: set[int]) -> Iterator[Any]:
    """TensorFlow's order: by attribute name and key, and a module's own before its parts'."""
    holdings = sorted(owner._kerasish_holdings(), key=lambda x: _steps(x.path))
    items = [item for _, item in holdings if id(item) not in seen]
    seen.update(map(id, [owner, *items]))
    yield from items
    for item in items:
        if isinstance(item, Trackable):
            yield from _by_name(item, seen)


class Module(Trackable, built_in=True):
    """Owns the variables, modules and layers on its attributes, and lists them by name.

    Args:
        name: By default that of the class, in snake case.

    >>> import kerasish.tensorflow as tf
    >>> module = tf.Module()
    >>> module.scale, module.steps = tf.Variable(1.0), tf.Variable(0, trainable=False)
    >>> len(module.variables), len(module.trainable_variables)
    (2, 1)
    """

    weights: Any = _Overridable()

    def __init__(self, name: str | None = None) -> None:
        vars(self)["_kerasish_name"] = name

    @property
    def name(self) -> str:
        return vars(self).get("_kerasish_name") or naming.snake_case(type(self).__name__)

    @property
    def name_scope(self) -> paths.name_scope:
        """A block in which the paths of new variables have this module's name."""
        return paths.name_scope(self.name)

    @staticmethod
    def with_name_scope(method: Callable[..., Any]) -> Callable[..., Any]:
        """A decorator that runs a method inside `name_scope`."""

        @functools.wraps(method)
        def call(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return call

    @property
    def submodules(self) -> tuple:
        """The modules and layers in it, at any depth."""
        return tuple(x for x in _by_name(self, set()) if isinstance(x, Trackable))

    @property
    def variables(self) -> Any:
        """Its own by attribute name, and then those of its parts."""
        return tuple(x for x in _by_name(self, set()) if isinstance(x, tracking.Variable))

    @property
    def trainable_variables(self) -> Any:
        """Those of `variables` that training changes."""
        learnt = set(self.trainable_weights)
        return tuple(x for x in self.variables if x in learnt)

    @property
    def non_trainable_variables(self) -> Any:
        """Those of `variables` that training leaves alone."""
        learnt = set(self.trainable_weights)
        return tuple(x for x in self.variables if x not in learnt)
