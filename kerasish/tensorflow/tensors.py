"""Makes a function over plain tensors into one of `tf`'s, which take and give what users hold."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, text
from kerasish.base.shapes import TensorShape
from kerasish.base.sizes import is_free
from kerasish.base.types import Tensor
from kerasish.data.dataset import elements
from kerasish.formats.tensorflow import functions
from kerasish.formats.tensorflow.functions import tensor
from kerasish.graph.boundary import mark_as_op
from kerasish.graph.op import op
from kerasish.graph.symbol import is_symbol
from kerasish.tensorflow.descriptions import DESCRIPTIONS
from kerasish.tensorflow.dtypes import DType
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.operand import Operand

Function = Callable[..., Any]
TENSORFLOW_PATH = "_kerasish_tensorflow"  # The attribute by which files name a function.
_PLAIN = {int, float, bool, str, bytes, type(None), DType}
_SETTINGS = "dtype", "out_type", "out_idx", "mode"


class KernelError(ValueError, RuntimeError, IndexError):
    """What a kernel refused, as an error that `except tf.errors.InvalidArgumentError` catches."""


class TracedShape(Operand):
    """`tf.shape` in a trace or a GPU's step. Its items stay sizes, which need no reading back."""

    def __init__(self, sizes: tuple, dtype: str) -> None:
        self.sizes, self.dtype, self.shape = sizes, dtype, TensorShape([len(sizes)])

    def __kerasish_tensor__(self) -> Tensor:
        return tensor(list(self.sizes), self.dtype)

    def __getitem__(self, key: Any) -> Any:
        item = self.sizes[key]
        return TracedShape(item, self.dtype) if isinstance(item, tuple) else item

    def __len__(self) -> int:
        return len(self.sizes)


def _read(x: Any) -> Any:
    """A tensor for whatever is one in TensorFlow, and an array for whatever converts to one."""
    if type(x) in _PLAIN or kernels.is_tensor(x) or isinstance(x, type) or is_free(x):
        return x
    if isinstance(x, TracedShape) and x.dtype == "int32":
        return list(x.sizes)
    if hasattr(x, "__kerasish_tensor__"):
        return as_tensor(x)
    if isinstance(x, elements.Array):
        return x if text.is_text(x) else tensor(x)
    is_foreign = hasattr(x, "__array__") or hasattr(x, "__array_interface__")
    return np.asarray(x) if is_foreign and not isinstance(x, str | bytes | np.generic) else x


def _converted(arguments: Any) -> Any:
    """NumPy's float64 lasts, unless there is a float tensor beside it."""
    given = nest.flatten(arguments)
    leaves = [_read(x) for x in given]
    for i, x in enumerate(leaves):
        if isinstance(x, np.ndarray | np.generic) and x.dtype == "float64":
            found = (kernels.dtype(y) for y in leaves if kernels.is_tensor(y))
            leaves[i] = as_tensor(x, next((d for d in found if d in dtypes.FLOATS), "float64"))
    is_same = all(x is y for x, y in zip(given, leaves, strict=True))
    return arguments if is_same else nest.pack(arguments, leaves)


def is_strings(x: Any) -> bool:
    return text.is_text(x) or (isinstance(x, str | bytes) and not isinstance(x, DType))


def strings(value: Any) -> Any:
    """A string tensor."""
    return elements.for_user(elements.to_leaf(value))


def moving_strings(function: Function) -> Function:
    """For one that only moves or compares values. It gets a float64 id in each string's place."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        data = args, {key: value for key, value in kwargs.items() if key not in _SETTINGS}
        if not any(map(is_strings, nest.flatten(data))):
            return function(*args, **kwargs)
        ids: dict[bytes, tuple[int, Any]] = {}

        def id_of(item: Any) -> int:
            return ids.setdefault(elements.as_numpy(item), (len(ids), item))[0]

        def numbered(x: Any) -> Any:
            if not is_strings(x):
                return x
            found = np.frompyfunc(id_of, 1, 1)(elements.to_array(x))
            return as_tensor(np.asarray(found, "float64"), "float64")

        def spelt(y: Any) -> Any:
            if not kernels.is_tensor(y) or kernels.dtype(y) != "float64":
                return y
            items = np.array([item for _, item in ids.values()], object)
            return strings(items[as_array(y).astype("int64")])

        args, named = nest.map_leaves(numbered, data)
        return nest.map_leaves(spelt, function(*args, **kwargs | named))

    return call


def operation(module: str = "", name: str = "", gives_sizes: bool = False) -> Callable:
    """A decorator for `tf.<module>.<name>`, which also takes `name=` and symbolic tensors.

    A model's file may name it, so it must do nothing but compute.
    """

    def decorate(function: Function) -> Function:
        path = f"{module}.{name or function.__name__}".lstrip(".")

        def compute(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = _converted((args, kwargs))
            try:
                return function(*args, **kwargs)
            except (RuntimeError, IndexError) as error:
                if type(error) not in (RuntimeError, IndexError):
                    raise
                raise KernelError(f"tf.{path}: {error}") from error

        compute.__name__ = "tf_" + path.replace(".", "_")
        dispatch = op(compute)
        vars(dispatch)[TENSORFLOW_PATH] = path

        def call(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
            result = dispatch(*args, **kwargs)
            if gives_sizes and is_symbol(result):
                result.holds_sizes = True
            return result

        call.__name__ = call.__qualname__ = path.rpartition(".")[2]
        call.__module__ = f"kerasish.tensorflow.{module}".rstrip(".")
        has_own = function.__doc__ not in (None, functools.partial.__doc__)
        call.__doc__ = function.__doc__ if has_own else DESCRIPTIONS.get(call.__name__)
        vars(call).update({"__signature__": inspect.signature(function), TENSORFLOW_PATH: path})
        mark_as_op(call)
        return call

    return decorate


def from_table(module: str, names: str, *wrappers: Callable) -> dict[str, Function]:
    """Those of the functions that TensorFlow's files name too."""
    found = {name: functions.TABLE[name] for name in names.split()}
    for wrapper in wrappers:
        found = {name: wrapper(function) for name, function in found.items()}
    return {name: operation(module, name)(function) for name, function in found.items()}


def offered_in(members: dict[str, Any], module: str) -> list[str]:
    """The names among `members` that are functions of `tf.<module>`."""
    paths = {name: getattr(x, TENSORFLOW_PATH, None) for name, x in members.items()}
    return [name for name, path in paths.items() if path == f"{module}.{name}".lstrip(".")]


def namespace(path: str, /, **members: Any) -> Any:
    """A module too small for a file, such as `tf.config.experimental`."""
    module = ModuleType(f"kerasish.tensorflow.{path}")
    vars(module).update(members)
    return module
