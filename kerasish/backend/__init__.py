"""Chooses the backend that does the arithmetic. As in Keras, the global settings are here too."""

import functools
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kerasish.backend.interface import Backend as Backend
from kerasish.backend.selection import backend as backend
from kerasish.backend.selection import device as device
from kerasish.backend.selection import set_backend as set_backend
from kerasish.base.dtypes import FLOATS, INTEGERS, promote
from kerasish.base.dtypes import floatx as floatx
from kerasish.base.dtypes import set_floatx as set_floatx
from kerasish.base.dtypes import standardize_dtype as standardize_dtype
from kerasish.base.settings import epsilon as epsilon
from kerasish.base.settings import image_data_format as image_data_format
from kerasish.base.settings import set_epsilon as set_epsilon
from kerasish.base.settings import set_image_data_format as set_image_data_format
from kerasish.base.types import DType

if TYPE_CHECKING:  # An `__all__` would hide these, so the names above are exported with `as`.
    from kerasish.compat import *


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
