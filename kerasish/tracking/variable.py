"""A tensor that can change, and that layers own."""

import math
import operator
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from kerasish.backend.history import WeightAlias
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, naming, nest, registry
from kerasish.base.context import context
from kerasish.base.shapes import TensorShape
from kerasish.base.types import DType, Identifier, Shape, Tensor
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import structure
from kerasish.tracking.operand import Operand

_AUGMENTED = "_kerasish_augmented"
_AGGREGATIONS = "none", "mean", "sum", "only_first_replica", None
_SYNCHRONIZATIONS = "auto", "none", "on_read", "on_write", None
# While a file's model is built: a function of `(variable, initializer, shape, dtype)`.
first_values: ContextVar[Any] = ContextVar("first_values", default=None)


def _augmented(name: str) -> Callable[[Any, Any], Any]:
    def apply(variable: Any, other: Any) -> Any:
        result = getattr(variable, name)(other)
        if kernels.is_tensor(result):
            kernels.set_tag(result, _AUGMENTED, id(variable))
        return result

    return apply


def _new_storage(value: Tensor) -> Tensor:
    return kernels.claim(kernels.new_weight(value))


class Variable(Operand):
    """A weight, or any other tensor that keeps its value between calls.

    It takes part in arithmetic and in `ops` as a tensor does. `assign` changes it.

    Args:
        initializer: The first value; or an initializer or its name, with `shape`.
        shape: Needed only with an initializer.
        dtype: By default the value's own, with float64 arrays becoming `floatx()`.
        trainable: Whether gradients change it. Freezing a layer leaves this as it is.
        autocast: Whether a 16-bit layer's `call` reads it in that layer's compute dtype.
        aggregation, synchronization: One of Keras's. It has no effect, since processes hold equal
            values.
        name: For summaries and messages.
        regularizer: Gives a penalty that is added to the loss.
        constraint: Applied after each optimizer update.
        layout: Has to be None. `distribution.FullySharded` decides how weights are split.

    >>> total = kerasish.Variable([1.0, 2.0], trainable=False)
    >>> total.assign_add([10.0, 10.0]).numpy().tolist(), (total * 2).tolist()
    ([11.0, 12.0], [22.0, 24.0])
    """

    def __init__(
        self,
        initializer: Any,
        shape: Shape = None,
        dtype: DType = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str = "none",
        name: str | None = None,
        *,
        regularizer: Identifier = None,
        constraint: Identifier = None,
        synchronization: str = "auto",
        layout: None = None,
    ) -> None:
        checks.choice("Variable", "aggregation", aggregation, _AGGREGATIONS)
        checks.choice("Variable", "synchronization", synchronization, _SYNCHRONIZATIONS)
        checks.unsupported("Variable", layout=layout)
        self.aggregation, self.synchronization = aggregation or "none", synchronization or "none"
        if (tracer := context.tracer) is not None:
            tracer.making_variable(name)
        self.name = name or naming.generate_name("variable")
        self.path = naming.path(context.path, self.name)
        self.storage = _new_storage(self._first_value(initializer, shape, dtype))
        self.shape: tuple[int, ...] = TensorShape(self.storage.shape)
        self.dtype = kernels.dtype(self.storage)
        if trainable and dtype == "float64" != self.dtype:
            fix = "Use 'float32', or the device 'cpu'."
            raise checks.refuse(self, "dtype", dtype, "one that the device has", fix)
        self.autocast = bool(autocast) and self.dtype in ("float32", *dtypes.HALVES)
        self.trainable = trainable
        self.regularizer, self.constraint = regularizer, constraint
        self.is_made_by_hand, self.options_by_hand = context.is_by_hand, False
        self.made_at = structure.changed()
        self.made_by: int | None = None  # The `made_at` of the layer whose `add_weight` made it.
        if self.trainable:
            Variable.trainable_made[threading.get_ident()] = self.made_at
        self.place()

    trainable_made: ClassVar[dict[int, int]] = {}  # When each thread last made a trainable one.
    placement: ClassVar[Callable[["Variable"], None] | None] = None  # Of the distribution.
    # Then its `storage` has only this process's part. `tracking/sharding.py` has the rest.
    is_sharded = False
    stays_whole = False  # Whether it is not to be, however large it is.
    autocast, aggregation, synchronization = False, "none", "auto"
    follows_freezing = False  # Whether `parameters()` has handed it to torch's own code.
    # Whether it was made, or got its regularizer or constraint, outside any layer's own code.
    is_made_by_hand = options_by_hand = False
    lora_role: str | None = None  # "base" or "factor".
    opted_out = False  # Whether some owner holds it through `no_dependency`.
    is_read_directly = False  # Whether torch code uses its storage, unseen by tapes.
    _was_rounded = False  # Whether a 16-bit layer has read it.
    _detached: WeightAlias | None = None
    _detached_for: "tuple[weakref.ref[Any], ...]" = ()  # The tapes that have read it.

    def place(self) -> None:
        """Once it has its first value: the distribution may keep only a part of that here."""
        if Variable.placement is not None:
            Variable.placement(self)

    def whole(self) -> Tensor:
        """The exact value, unseen by tapes. It is not to be changed."""
        return self.storage

    @property
    def for_torch(self) -> Tensor:
        """The parameter that stands for it in torch's code."""
        return self.storage

    def joined(self, part: Tensor) -> Tensor:
        """The whole of a tensor that is cut as its `storage` is, such as the gradient of that."""
        return part

    def cut(self, whole: Tensor) -> Tensor:
        """The inverse of `joined`."""
        return whole

    def shown_gradient(self, gradient: Tensor) -> Tensor:
        """What users' code gets for the gradient of its `storage`."""
        return gradient

    def _first_value(self, initializer: Any, shape: Shape, dtype: DType) -> Tensor:
        if shape is not None:
            shape = (shape,) if checks.is_int(shape) else tuple(shape)
            if not all(checks.is_int(size) and size >= 0 for size in shape):
                raise checks.refuse(self, "shape", shape, "a fixed size for every axis")
            shape = tuple(map(int, shape))
        if isinstance(initializer, str | dict) or callable(initializer):
            if shape is None:
                raise checks.refuse(self, "shape", None, "a shape to go with the initializer")
            dtype = dtypes.standardize_dtype(dtype)
            draw, instead = registry.namespace("initializers").get(initializer), first_values.get()
            initializer = instead(self, draw, shape, dtype) if instead else draw(shape, dtype=dtype)
        if dtype is None and isinstance(initializer, np.ndarray) and initializer.dtype == "float64":
            dtype = dtypes.floatx()
        value = as_tensor(initializer, dtype)
        if shape is not None and tuple(value.shape) != shape:
            raise ValueError(
                f"Variable {self.name!r}: got a first value of shape {tuple(value.shape)}, "
                f"expected {shape}."
            )
        return value

    @property
    def value(self) -> Tensor:
        """The backend's tensor. A 16-bit layer's `call` gets a cast of it."""
        value, running = self.__kerasish_tensor__(), context.call
        # Outside a call, a parameter has to be itself, for `.grad` and for torch's optimizers.
        is_for_user = running.in_user_code if running else not self.is_parameter
        return kernels.user_value(value) if is_for_user else value

    def __kerasish_tensor__(self) -> Tensor:
        tapes, how = context.tapes, context.autocast
        if not (tapes or how):
            return self.storage
        value = (
            self._detached_alias(tapes) if tapes and not tapes[0].is_inside_call else self.storage
        )
        for tape in tapes:
            value = tape.read(self, value)
        if not (how and self.autocast):
            return value
        self._was_rounded = how.dtype != self.dtype == "float32"
        return kernels.cast(value, how.dtype)

    def _detached_alias(self, tapes: tuple[Any, ...]) -> Tensor:
        return self.alias_for(tapes).read()

    def alias_for(self, tapes: tuple[Any, ...]) -> WeightAlias:
        """Of the storage. An update leaves it as it is while any of the tapes is not spent."""
        alias, tracer = self._detached, context.tracer
        if alias is None or not alias.stands_for(self.storage, tracer):
            alias = self._detached = kernels.alias_of_weight(self.storage, tracer)
        for tape in tapes:
            if (reference := weakref.ref(tape)) not in self._detached_for:
                self._detached_for = (*filter(operator.call, self._detached_for), reference)
        return alias

    def writable(self) -> Tensor:
        """The tensor to change in place."""
        if self._detached_for and self._detached is not None:
            tapes, self._detached_for = map(operator.call, self._detached_for), ()
            if not self._detached.before_write(any(tape and not tape.spent for tape in tapes)):
                self._detached = None
        return self.storage

    @property
    def trainable(self) -> bool:
        """Whether gradients change it, unless its layer is frozen. It can be assigned."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = bool(trainable)
        self.allow_gradient(self._trainable)
        structure.changed()

    @property
    def short_path(self) -> str:
        """Its layer's name and its own, whatever that layer is inside of."""
        return "/".join(self.path.split("/")[-2:])

    @property
    def is_parameter(self) -> bool:
        """Whether it is of the kind that is learnt. Those come first among a layer's weights."""
        return self.trainable or self.lora_role == "base"

    def allow_gradient(self, allowed: bool) -> None:
        """A training step turns this off for frozen weights, so that they record no history."""
        kernels.set_differentiable(self.storage, allowed and self.dtype in dtypes.FLOATS)

    @property
    def regularizer(self) -> Callable[[Tensor], Tensor] | None:
        """What gives its penalty in the loss, or None. It can be assigned."""
        return self._regularizer

    @regularizer.setter
    def regularizer(self, regularizer: Identifier) -> None:
        self._regularizer = regularizer and registry.namespace("regularizers").get(regularizer)
        self.options_by_hand |= context.is_by_hand
        structure.changed()

    @property
    def constraint(self) -> Callable[[Tensor], Tensor] | None:
        """What is applied to it after each update, or None. It can be assigned."""
        return self._constraint

    @constraint.setter
    def constraint(self, constraint: Identifier) -> None:
        self._constraint = constraint and registry.namespace("constraints").get(constraint)
        self.options_by_hand |= context.is_by_hand
        structure.changed()

    @property
    def overwrite_with_gradient(self) -> bool:
        """Always False: no gradient takes the place of the value. True is refused."""
        return False

    @overwrite_with_gradient.setter
    def overwrite_with_gradient(self, overwrites: bool) -> None:
        checks.unsupported(self, overwrite_with_gradient=overwrites)

    def assign(self, value: Any) -> Self:
        """Overwrites the value with one of the same shape, and returns the variable."""
        value = as_tensor(value, self.dtype)
        if tuple(value.shape) != self.shape:
            raise ValueError(
                f"Variable {self.path!r}: got a value of shape {tuple(value.shape)}, "
                f"expected {self.shape}. A variable cannot change its shape."
            )
        if self._was_rounded and not self._trainable and context.autocast:
            raise ValueError(
                f"Variable {self.path!r} is read in 16 bits and then assigned, so a count or a "
                "running mean would lose its small updates. Make it with autocast=False."
            )
        self._write(value)
        return self

    def _write(self, value: Tensor) -> None:
        if (transaction := context.transaction) is None:
            self.overwrite(value)
        else:
            transaction.write(self, value)

    # These three are for transactions.

    @property
    def may_move(self) -> bool:
        """Whether nothing else, such as a training step, keeps its tensor."""
        return type(self) is Variable and not self._trainable

    def move_to(self, value: Tensor) -> None:
        """For the library: takes `value` as its new tensor, if it `may_move`."""
        self.storage, self._detached, self._detached_for = _new_storage(value), None, ()

    def overwrite(self, value: Tensor) -> None:
        """For the library: writes a tensor in place, unchecked and past undoing. Use `assign`."""
        kernels.assign(self.writable(), value)

    def assign_add(self, value: Any = None, *, delta: Any = None) -> Self:
        """Adds to the value. `delta` is TensorFlow's name for the argument."""
        self._was_rounded = False  # The sum starts from the exact value.
        delta = as_tensor(value if delta is None else delta, self.dtype)
        return self.assign(kernels.binary("add", self.whole(), delta))

    def assign_sub(self, value: Any = None, *, delta: Any = None) -> Self:
        """Subtracts from the value. `delta` is TensorFlow's name for the argument."""
        self._was_rounded = False
        delta = as_tensor(value if delta is None else delta, self.dtype)
        return self.assign(kernels.binary("subtract", self.whole(), delta))

    def __getitem__(self, key: Any) -> Any:
        """A part of the value. Its `assign` overwrites that part of the variable."""
        part = registry.namespace("ops").get_item(self, key)
        if kernels.is_user_tensor(part):
            vars(part)["assign"] = partial(self._assign_part, key)
        return part

    def _assign_part(self, key: Any, value: Any) -> Self:
        ops, size = registry.namespace("ops"), math.prod(self.shape)
        places = ops.get_item(ops.reshape(ops.arange(size, dtype="int64"), self.shape), key)
        value = as_tensor(value, self.dtype)
        if value.ndim and tuple(value.shape) != tuple(places.shape):
            raise ValueError(
                f"Variable {self.path!r}: got a value of shape {tuple(value.shape)} for a part of "
                f"shape {tuple(places.shape)}, expected that shape or one number."
            )
        values = ops.ravel(ops.broadcast_to(value, tuple(places.shape)))
        flat = ops.scatter_update(ops.ravel(self.whole()), ops.reshape(places, (-1, 1)), values)
        self._was_rounded = False  # The rest stays exact.
        return self.assign(ops.reshape(flat, self.shape))

    __iadd__, __isub__ = _augmented("__add__"), _augmented("__sub__")
    __imul__, __itruediv__ = _augmented("__mul__"), _augmented("__truediv__")

    def was_augmented_to(self, value: object) -> bool:
        """Whether `value` is the result of `self += x` or its like."""
        return kernels.is_tensor(value) and kernels.get_tag(value, _AUGMENTED) == id(self)

    def numpy(self) -> Any:
        """A copy of the value."""
        array = self.__array__()
        return array if array.ndim else array[()]

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray:
        return np.array(kernels.to_numpy(self.whole()), dtype)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        def for_user(x: Any) -> Any:
            return kernels.user_value(x.__kerasish_tensor__()) if isinstance(x, Variable) else x

        is_users = context.call is None or context.call.in_user_code
        args, keywords = nest.map_leaves(for_user if is_users else read, (args, kwargs or {}))
        return func(*args, **keywords)

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __int__(self) -> int:
        return int(self.__array__().item())

    def __index__(self) -> int:
        return operator.index(self.__array__())

    def ref(self) -> Self:
        """TensorFlow's way to use one as a key. It is hashable as it is."""
        return self

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        value = np.array2string(self.__array__(), threshold=12, edgeitems=2)
        return f"<Variable {self.path!r} shape={self.shape} dtype={self.dtype} value={value}>"

    def __getstate__(self) -> dict[str, Any]:
        # An array, so that a pickle opens on any backend and device.
        state = {k: v for k, v in vars(self).items() if k not in ("_detached", "_detached_for")}
        return state | {"storage": kernels.to_numpy(self.storage)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.storage = _new_storage(as_tensor(state["storage"], self.dtype))
        self.allow_gradient(self._trainable)
        self.place()


class HostScalar(Variable):
    """A variable kept as a Python number, for counters and rates that a step reads every time."""

    def __init__(self, number: float, dtype: str, name: str) -> None:
        self.name = self.path = name
        self.shape, self.dtype = TensorShape(), dtype
        self._trainable, self._regularizer, self._constraint = False, None, None
        self.made_at, self.made_by = structure.changed(), None
        self.number: Any = np.array(number, dtype).item()

    @property
    def storage(self) -> Tensor:
        if (tracer := context.tracer) is not None:
            return tracer.read_number(self)
        return as_tensor(self.number, self.dtype)

    def __kerasish_tensor__(self) -> Tensor:
        return self.storage

    def overwrite(self, value: Tensor) -> None:
        self.number = kernels.to_numpy(value).item()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def read(x: Any) -> Any:
    """A variable's tensor. Anything else passes through."""
    return x.__kerasish_tensor__() if isinstance(x, Variable) else x
