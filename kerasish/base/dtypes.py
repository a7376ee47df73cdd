"""Dtype names, and the rule that combines two dtypes."""

from functools import cache

import numpy as np

from kerasish.base.naming import suggest
from kerasish.base.types import DType

FLOATS = ("float16", "bfloat16", "float32", "float64")
HALVES, MIXED = FLOATS[:2], ("mixed_float16", "mixed_bfloat16")
INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
COMPLEX = ("complex64", "complex128")
NAMES = (*FLOATS, *INTEGERS, *COMPLEX, "bool", "string")

_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}
_ALIASES |= {"long": "int64", "str": "string", "object": "string", "complex": "complex64"}
_ALIASES |= dict.fromkeys(MIXED, "float32")  # Of a policy, the dtype is that of the weights.
_default_float = _chosen_float = "float32"


def floatx() -> str:
    """The dtype of weights and of floats that state none."""
    return _default_float


def set_floatx(value: DType) -> None:
    """Sets the dtype of weights and of floats that state none."""
    global _default_float, _chosen_float
    if standardize_dtype(value) not in FLOATS:
        raise ValueError(f"set_floatx: got {value!r}, expected one of {', '.join(FLOATS)}.")
    _default_float = _chosen_float = standardize_dtype(value)


def widen_floatx(widen: bool) -> None:
    """Makes `floatx()` float64, or again what `set_floatx` chose."""
    global _default_float
    _default_float = "float64" if widen else _chosen_float


def standardize_dtype(dtype: DType) -> str:
    """The name of a Python, NumPy or backend dtype. None gives `floatx()`."""
    if dtype is None:
        return _default_float
    if isinstance(dtype, dict):  # A dtype policy, as Keras writes it in a config.
        dtype = dtype["config"]["name"]
    return _name_of(dtype)


@cache
def _name_of(dtype: DType) -> str:
    if isinstance(dtype, np.dtype):
        name = "string" if dtype.kind in "OSUT" else dtype.name
    else:
        stated = getattr(dtype, "__name__", None) or getattr(dtype, "variable_dtype", None)
        name = stated or str(dtype).rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name.startswith("float8"):
        raise ValueError(f"Got the dtype {name}, but kerasish does not offer float8.")
    if name not in NAMES:
        raise ValueError(f"Unknown dtype {dtype!r}. {suggest(name, NAMES)}")
    return name


def is_float(dtype: DType) -> bool:
    return standardize_dtype(dtype) in FLOATS


def at_least_32(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def imaginary_part_lost(dtype: str) -> TypeError:
    return TypeError(
        f"Got complex numbers where {dtype} is expected. Take ops.real, ops.abs or "
        "ops.view_as_real of them first."
    )


def size_in_bytes(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


@cache
def promote(first: str, second: str) -> str:
    """The dtype of an operation on both. Unlike in NumPy, an integer never widens a float."""
    if first == second:
        return first
    if first in COMPLEX or second in COMPLEX:
        return COMPLEX[bool({first, second} & {"float64", "complex128"})]
    if first in FLOATS and second in FLOATS:
        return "float64" if "float64" in (first, second) else "float32"
    if first in FLOATS or second in FLOATS:
        return first if first in FLOATS else second
    return np.promote_types(first, second).name


@cache
def exact_range(dtype: str) -> tuple[int, int]:
    """The bounds between which `dtype` holds every integer."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    bits = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]
    return -(2**bits), 2**bits
