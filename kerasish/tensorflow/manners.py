"""What kerasish's own classes do only for a program that imports `tensorflow` after `take_over`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, takeover
from kerasish.base.built_in import is_built_in
from kerasish.base.properties import soft_property
from kerasish.base.shapes import TensorShape
from kerasish.data import Dataset
from kerasish.data.dataset import elements
from kerasish.graph.spec import TensorSpec
from kerasish.graph.symbol import KerasTensor
from kerasish.layers.layer import Layer
from kerasish.metrics import Metric
from kerasish.optimizers import Optimizer
from kerasish.tensorflow import data, math, variables
from kerasish.tensorflow.dtypes import DType
from kerasish.tracking.operand import Operand
from kerasish.tracking.trackable import descend
from kerasish.tracking.variable import Variable

Method = Callable[..., Any]
_RESULT_OF = "_kerasish_result_of"


class _KeptAsDType:
    """Having no `__get__`, it leaves reading to the instance's dict."""

    def __set__(self, instance: Any, name: str) -> None:
        vars(instance)["dtype"] = DType(name)


class _CallableList(list):
    """For what was a method in Keras 2 and is a property now."""

    def __call__(self) -> list:
        return list(self)


@dataclass(frozen=True, eq=False)
class _Reference:
    """A variable as a key, or as an item that `in` finds by identity."""

    variable: Variable

    def deref(self) -> Variable:
        return self.variable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Reference) and other.variable is self.variable

    def __hash__(self) -> int:
        return id(self.variable)


def _equal(x: Variable, other: Any) -> Any:
    if other is x or not isinstance(other, Variable):
        return Operand.__eq__(x, other)
    try:
        np.broadcast_shapes(x.shape, other.shape)
    except ValueError:
        return False
    return ops.equal(x, other)


def _index(get_item: Method) -> Method:
    def checked(x: Any, key: Any) -> Any:
        takeover.refuse_list_index(key)
        return get_item(x, key)

    return checked


def _is_integer(x: Any) -> bool:
    return type(x) is int or (hasattr(x, "dtype") and ops.dtype(x) in dtypes.INTEGERS)


def _divide(x: Any, y: Any) -> Any:
    return (math.divide if _is_integer(x) and _is_integer(y) else ops.divide)(x, y)


def _giving_tensor(compare: Method) -> Method:
    def equal(x: Any, other: Any) -> Any:
        same = compare(x, other)
        return elements.for_user(np.bool_(same)) if type(same) is bool else same

    return equal


def _giving_shapes(method: Method) -> Method:
    @functools.wraps(method)
    def compute(*args: Any, **kwargs: Any) -> Any:
        return nest.map_leaves(
            lambda x: TensorShape(x) if type(x) is tuple else x,
            method(*args, **kwargs),
            nest.is_shape,
        )

    return compute


def _callable(view: Any) -> property:
    return property(lambda owner: _CallableList(view.fget(owner)), doc=view.__doc__)


def _tagging(call: Method) -> Method:
    @functools.wraps(call)
    def tagged(metric: Metric, *args: Any, **kwargs: Any) -> Any:
        if kernels.is_tensor(result := call(metric, *args, **kwargs)):
            kernels.set_tag(result, _RESULT_OF, metric)
        return result

    return tagged


def _taking_results(add_metric: Method) -> Method:
    """The result of a metric's call stands for that metric, which has its own name and state."""

    @functools.wraps(add_metric)
    def add(layer: Any, value: Any, *args: Any, **kwargs: Any) -> None:
        metric = kernels.get_tag(value, _RESULT_OF) if kernels.is_tensor(value) else None
        if metric is None:
            add_metric(layer, value, *args, **kwargs)
        elif not any(metric is held for held in layer.metrics):
            layer._kerasish_state.added_metrics[metric.name] = metric
            layer._kerasish_grew()

    return add


def _set_inputs(layer: Layer, inputs: Any) -> None:
    """Builds it for inputs like these. Scripts call this private method of tf.keras's to save."""
    layer.compute_output_spec(
        nest.map_leaves(lambda x: KerasTensor((None, *x.shape[1:]), x.dtype), inputs)
    )


def _wrap_in_family(base: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Wraps `name` in each built-in class that derives from `base`, also in those loaded later."""

    def change(cls: Any) -> None:
        if is_built_in(cls) and name in vars(cls):
            setattr(cls, name, wrap(vars(cls)[name]))

    family = [base]
    for cls in family:
        family += cls.__subclasses__()
    for cls in {*family, *base.__mro__}:
        change(cls)
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
        change(cls)

    base.__init_subclass__ = classmethod(init_subclass)


def _add(cls: type, **members: Any) -> None:
    for name, member in members.items():
        setattr(cls, name, member)


def adopt() -> None:
    """Once, and for the rest of the process."""
    for cls in Variable, KerasTensor, TensorSpec:
        _add(cls, dtype=_KeptAsDType())
    for cls in Variable, KerasTensor:
        _add(cls, __getitem__=_index(cls.__getitem__), __truediv__=_divide)
        _add(cls, __rtruediv__=lambda x, y: _divide(y, x))
    names = "read_value", "scatter_nd_update", "scatter_nd_add", "scatter_nd_sub"
    _add(Variable, **{name: vars(variables.Variable)[name] for name in names})
    _add(Variable, ref=lambda x: _Reference(x), device=property(lambda x: x.storage.device))
    _add(variables.Variable, __eq__=_equal)
    _add(Layer, submodules=soft_property(lambda x: tuple(part for _, part in descend(x)[1:])))
    _add(Layer, add_metric=_taking_results(Layer.add_metric), _set_inputs=_set_inputs)
    _add(Metric, __call__=_tagging(Metric.__call__))
    for kind in elements.Text, elements.Bytes:
        _add(kind, __eq__=_giving_tensor(kind.__eq__))
    iterate = Dataset.__iter__
    _add(Dataset, __iter__=lambda x: iterate(data.giving_tensors(x)))
    _wrap_in_family(Layer, "compute_output_shape", _giving_shapes)
    _wrap_in_family(Optimizer, "variables", _callable)
    takeover.begin_tensorflow()
