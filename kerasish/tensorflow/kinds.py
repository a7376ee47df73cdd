"""`tf.Tensor`, `tf.TensorShape` and `tf.TensorSpec`: names for kerasish's own types."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, shapes
from kerasish.data.dataset import elements
from kerasish.graph import spec
from kerasish.graph.symbol import is_symbol
from kerasish.tracking.operand import Operand


class Kind(type):
    """Of a class whose instances are whatever its `_holds` accepts. A subclass is as any other."""

    def __instancecheck__(cls, x: object) -> bool:
        holds = vars(cls).get("_holds")
        return holds(x) if holds else super().__instancecheck__(x)


class Tensor(metaclass=Kind):
    """For `isinstance` and annotations. A tensor is the backend's, or an element of a Dataset.

    Args:
        *args, **kwargs: None are accepted. Make a tensor with `tf.constant`.

    >>> import kerasish.tensorflow as tf
    >>> isinstance(tf.constant(1.0), tf.Tensor), isinstance(np.ones(2), tf.Tensor)
    (True, False)
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("tf.Tensor is not made directly. Use tf.constant or tf.convert_to_tensor.")

    @staticmethod
    def _holds(x: object) -> bool:
        if isinstance(x, elements.Array | elements.Text | elements.Bytes) or is_symbol(x):
            return True
        return type(x) is not np.ndarray and kernels.is_tensor(x)


def is_tensor(x: object) -> bool:
    """Whether it is a tensor or a variable."""
    return isinstance(x, Tensor | Operand)


class TensorShape(metaclass=Kind):
    """`TensorShape(dims)` gives a tuple with `as_list` and its kin. None is any shape.

    Args:
        dims: A size or None for each axis, one size for a vector, or None for any number of axes.

    >>> import kerasish.tensorflow as tf
    >>> tf.TensorShape([None, 3]).merge_with([2, None]).as_list()
    [2, 3]
    """

    def __new__(cls, dims: Any) -> Any:
        return shapes.shape_of(dims)

    @staticmethod
    def _holds(x: object) -> bool:
        return isinstance(x, shapes.TensorShape) or x is shapes.UNKNOWN


class AnyShapeSpec(spec.TensorSpec):
    """Of a tensor with any number of axes."""

    def __init__(self, dtype: Any, name: str | None) -> None:
        self.shape, self.dtype, self.name = shapes.UNKNOWN, dtypes.standardize_dtype(dtype), name


class TensorSpec(metaclass=Kind):
    """Gives a `kerasish.TensorSpec`, which describes an argument or an element of a dataset.

    Args:
        shape: A size or None for each axis, one size for a vector, or None for any number of axes.
        dtype: Of the tensor. It may be `tf.string`.
        name: For listings. It does not count in comparisons.

    >>> import kerasish.tensorflow as tf
    >>> tf.TensorSpec([None, 3], tf.int32)
    TensorSpec((None, 3), 'int32')
    """

    def __new__(cls, shape: Any, dtype: Any = "float32", name: str | None = None) -> Any:
        if (shape := shapes.shape_of(shape)) is shapes.UNKNOWN:
            return AnyShapeSpec(dtype, name)
        return spec.TensorSpec(shape, dtype, name)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> Any:
        return cls(tensor.shape, tensor.dtype, name)

    from_spec = from_tensor

    @staticmethod
    def _holds(x: object) -> bool:
        return isinstance(x, spec.TensorSpec)
