"""`tf.dtypes`."""

import builtins
from typing import Any

import numpy as np

from kerasish.base import dtypes

_BFLOAT16_MAX = (2 - 2.0**-7) * 2.0**127


class DType(str):
    """A dtype's name, which equals that dtype however a tensor, variable or array spells it.

    >>> import kerasish.tensorflow as tf
    >>> tf.int8 == np.int8, tf.int8 == "int8", int(tf.int8.max)
    (True, True, 127)
    """

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        try:
            return other is not None and dtypes.standardize_dtype(other) == self.name
        except (ValueError, TypeError, KeyError):
            return False

    def __ne__(self, other: object) -> builtins.bool:
        return not self == other

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    name = property(str.__str__)
    base_dtype = property(lambda self: self)
    is_floating = property(lambda self: self.name in dtypes.FLOATS)
    is_integer = property(lambda self: self.name in dtypes.INTEGERS)
    is_unsigned = property(lambda self: self.startswith("u"))
    is_bool = property(lambda self: self.name == "bool")
    is_complex = property(lambda self: self.startswith("complex"))
    is_numeric = property(lambda self: self.name not in ("bool", "string"))
    size = property(lambda self: dtypes.size_in_bytes(self.name))
    min = property(lambda self: self._limits()[0])
    max = property(lambda self: self._limits()[1])

    @property
    def as_numpy_dtype(self) -> type:
        return object if self.name == "string" else np.dtype(self.name).type

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self == other

    def _limits(self) -> tuple[Any, Any]:
        if self.name == "bfloat16":
            return -_BFLOAT16_MAX, _BFLOAT16_MAX
        limits = (np.finfo if self.is_floating else np.iinfo)(self.name)
        return limits.min, limits.max


def as_dtype(type_value: Any) -> DType:
    """The `DType` for a name, or for a Python, NumPy or backend dtype."""
    return DType("string" if type_value is bytes else dtypes.standardize_dtype(type_value))


ALL = {name: DType(name) for name in dtypes.NAMES}
ALL |= {"half": ALL["float16"], "double": ALL["float64"]}
globals().update(ALL)
