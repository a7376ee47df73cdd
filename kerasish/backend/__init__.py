"""Chooses the backend that does the arithmetic. As in Keras, the global settings are here too."""

import functools
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kerasish.backend.interface import Backend
from kerasish.backend.selection import backend, device, set_backend
from kerasish.base.dtypes import FLOATS, INTEGERS, floatx, promote, set_floatx, standardize_dtype
from kerasish.base.settings import (
    epsilon,
    image_data_format,
    set_epsilon,
    set_image_data_format,
)
from kerasish.base.types import DType

if TYPE_CHECKING:
    from kerasish.compat import *

__all__ = [
    "Backend", "backend", "device", "epsilon", "floatx", "image_data_format", "is_float_dtype",
    "is_int_dtype", "result_type", "set_backend", "set_epsilon", "set_floatx",
    "set_image_data_format", "standardize_dtype",
]  # fmt: skip


def is_float_dtype(dtype: DType) -> bool:
    """Whether it holds real floats, of any width."""
    return standardize_dtype(dtype) in FLOATS


def is_int_dtype(dtype: DType) -> bool:
    """Whether it holds integers, signed or not."""
    return standardize_dtype(dtype) in INTEGERS


def result_type(*dtypes: DType) -> str:
    """The dtype of an op on tensors of these. `int` and `float` stand for Python's numbers."""
    stated = [standardize_dtype(x) for x in dtypes if x is not int and x is not float]
    result = functools.reduce(promote, stated, "bool")
    if not dtypes or any(x is float for x in dtypes):
        return result if result.startswith(("float", "bfloat", "complex")) else floatx()
    return "int32" if result == "bool" and len(stated) < len(dtypes) else result


def __getattr__(name: str) -> Any:
    """Keras 2's `K.mean` and its kin. They are built on the whole library, so they load late."""
    # `from kerasish.backend import selection` asks here before it imports the submodule.
    if not name.startswith("_") and find_spec(f"{__name__}.{name}") is None:
        from kerasish import compat

        if name in compat.NAMES:
            return getattr(compat, name)
    raise AttributeError(f"module 'kerasish.backend' has no attribute {name!r}")
