"""Variables, placeholders, `function` and the learning phase."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, settings
from kerasish.base.context import context
from kerasish.base.keras1 import DATA_FORMATS as _ORDERINGS
from kerasish.base.seeds import Seed
from kerasish.base.types import DType, Identifier, Nest, Shape, Tensor
from kerasish.compat.gradients import gradients
from kerasish.compat.tensors import random_normal, random_uniform
from kerasish.data.arrays import is_plain_list
from kerasish.graph.op import op
from kerasish.graph.symbol import is_symbol
from kerasish.layers import Input
from kerasish.models import Model
from kerasish.tracking import Variable
from kerasish.utils import clear_session

__all__ = [
    "batch_get_value", "batch_set_value", "clear_session", "count_params", "eval", "eye",
    "function", "get_uid", "get_value", "gradients", "image_dim_ordering", "in_test_phase",
    "in_train_phase", "is_keras_tensor", "learning_phase", "moving_average_update", "name_scope",
    "ones", "placeholder", "random_normal_variable", "random_uniform_variable", "reset_uids",
    "set_image_dim_ordering", "set_learning_phase", "set_value", "update", "update_add",
    "update_sub", "variable", "zeros",
]  # fmt: skip

_uids: Counter[str] = Counter()


def variable(
    value: Any, dtype: DType = None, name: str | None = None, constraint: Identifier = None
) -> Variable:
    """As in Keras 2, it is a weight on a layer's attribute, but not by its use in a graph."""
    made = Variable(value, dtype=dtypes.standardize_dtype(dtype), name=name, constraint=constraint)
    vars(made)["_kerasish_not_of_graphs"] = True
    return made


def _variable_outside_calls(x: Tensor, name: str | None) -> Any:
    # Keras 2 gave a variable, which `build` may keep as a weight. In a call it is only a value.
    return x if context.call or is_symbol(x) else Variable(x, name=name)


def zeros(shape: Shape, dtype: DType = None, name: str | None = None) -> Any:
    """A variable of zeros. Inside a layer's call it is a plain tensor."""
    return _variable_outside_calls(ops.zeros(shape, dtype), name)


def ones(shape: Shape, dtype: DType = None, name: str | None = None) -> Any:
    """A variable of ones. Inside a layer's call it is a plain tensor."""
    return _variable_outside_calls(ops.ones(shape, dtype), name)


def eye(size: int, dtype: DType = None, name: str | None = None) -> Any:
    """A variable that holds the identity matrix. Inside a layer's call it is a plain tensor."""
    return _variable_outside_calls(ops.eye(size, dtype=dtype), name)


def random_uniform_variable(
    shape: Shape,
    low: float,
    high: float,
    dtype: DType = None,
    name: str | None = None,
    seed: Seed = None,
) -> Variable:
    """A variable whose first values are drawn evenly between `low` and `high`."""
    return variable(random_uniform(shape, low, high, dtype, seed), dtype, name)


def random_normal_variable(
    shape: Shape,
    mean: float,
    scale: float,
    dtype: DType = None,
    name: str | None = None,
    seed: Seed = None,
) -> Variable:
    """A variable whose first values are normal, with the standard deviation `scale`."""
    return variable(random_normal(shape, mean, scale, dtype, seed), dtype, name)


def get_value(x: Any) -> Any:
    """The values of a tensor or variable, as an array or a NumPy scalar."""
    return ops.convert_to_numpy(x)[()]


eval = get_value


def batch_get_value(tensors: Iterable[Any]) -> list[Any]:
    """`get_value` of each tensor or variable."""
    return [get_value(x) for x in tensors]


def set_value(x: Variable, value: Any) -> None:
    """Assigns `value` to a variable, such as an optimizer's learning rate."""
    if not isinstance(x, Variable):
        raise TypeError(
            f"set_value: got {type(x).__name__}, expected a variable. A learning rate that follows "
            "a schedule cannot be set, and any other plain attribute is set by assigning to it."
        )
    x.assign(value)


def batch_set_value(tuples: Iterable[tuple[Variable, Any]]) -> None:
    """`set_value` for each `(variable, value)` pair."""
    for x, value in tuples:
        set_value(x, value)


def update(x: Variable, new_x: Any) -> Variable:
    """Assigns `new_x` to the variable at once, and returns the variable."""
    return x.assign(new_x)


def update_add(x: Variable, increment: Any) -> Variable:
    """Adds `increment` to the variable at once, and returns the variable."""
    return x.assign_add(increment)


def update_sub(x: Variable, decrement: Any) -> Variable:
    """Subtracts `decrement` from the variable at once, and returns the variable."""
    return x.assign_sub(decrement)


def moving_average_update(x: Variable, value: Any, momentum: float) -> Variable:
    """Sets the variable to `x * momentum + value * (1 - momentum)`, and returns it."""
    return x.assign(x * momentum + value * (1 - momentum))


def count_params(x: Any) -> int:
    """The number of elements, as an int."""
    return math.prod(ops.shape(x))


def placeholder(
    shape: Shape = None, ndim: int | None = None, dtype: DType = None, name: str | None = None
) -> Any:
    """A symbolic `Input`. `shape` includes the batch axis. `ndim` alone leaves all sizes free."""
    if shape is None and ndim is None:
        raise checks.refuse("placeholder", "shape", None, "a shape or ndim")
    return Input(
        batch_shape=(None,) * (ndim or 0) if shape is None else shape, dtype=dtype, name=name
    )


is_keras_tensor = is_symbol


class _Phase(int):
    """0, and also the stand-in for the mode among a `function`'s inputs."""


_PHASE = _Phase()


def learning_phase() -> int:
    """1 inside a call in training mode, else 0."""
    running = context.call
    return _PHASE if running is None else int(bool(running.training))


def set_learning_phase(value: int) -> None:
    """Takes 0, which is the mode of every call that is not told another."""
    if value:
        fix = "Pass training=True to the calls that need it."
        raise checks.refuse("set_learning_phase", "value", value, "0", fix)


def in_train_phase(x: Any, alt: Any, training: bool | None = None) -> Any:
    """`x` in training mode, else `alt`. Either may be a function."""
    if training is None and any(map(is_symbol, (x, alt))):
        return _by_phase(x, alt)
    chosen = x if (learning_phase() if training is None else training) else alt
    return chosen() if callable(chosen) else chosen


@op
def _by_phase(x: Any, alt: Any) -> Any:
    return in_train_phase(x, alt)


def in_test_phase(x: Any, alt: Any, training: bool | None = None) -> Any:
    """`alt` in training mode, else `x`. Either may be a function."""
    return in_train_phase(alt, x, training)


def function(
    inputs: Nest, outputs: Nest, updates: Any = None, name: str | None = None
) -> Callable[[Nest], Nest]:
    """A function from arrays for the symbolic `inputs` to arrays for the symbolic `outputs`.

    Where `inputs` has `learning_phase()`, the function takes 1 for training mode or 0.
    """
    checks.unsupported("function", updates=updates or None)
    flat = nest.flatten(inputs)
    model = Model([x for x in flat if x is not _PHASE], nest.flatten(outputs), name=name)

    def run(given: Nest) -> Nest:
        values = nest.flatten(given, is_plain_list) if isinstance(inputs, nest.NESTS) else [given]
        if len(values) != len(flat):
            raise ValueError(f"function: got {len(values)} inputs, expected {len(flat)}.")
        pairs = list(zip(flat, values, strict=True))
        training = any(value for x, value in pairs if x is _PHASE)
        with kernels.recording(False):
            results = model([value for x, value in pairs if x is not _PHASE], training=training)
        return nest.pack(outputs, map(ops.convert_to_numpy, nest.flatten(results)))

    return run


def name_scope(name: str) -> AbstractContextManager[None]:
    """Does nothing: weights are named by their layer."""
    return nullcontext()


def get_uid(prefix: str = "") -> int:
    """Counts the calls with this prefix, from 1. The names of layers are counted apart."""
    _uids[prefix] += 1
    return _uids[prefix]


def reset_uids() -> None:
    """Starts every count of `get_uid` again."""
    _uids.clear()


def image_dim_ordering() -> str:
    """Keras 1's name for the image data format: "tf" for channels last, and "th" for first."""
    return "tf" if settings.image_data_format() == _ORDERINGS["tf"] else "th"


def set_image_dim_ordering(dim_ordering: str) -> None:
    """Sets the image data format by Keras 1's name: "tf" for channels last, and "th" for first."""
    chosen = checks.choice("set_image_dim_ordering", "dim_ordering", dim_ordering, _ORDERINGS)
    settings.set_image_data_format(_ORDERINGS[chosen])
