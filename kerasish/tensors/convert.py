"""Anything to a tensor of the active backend, and back."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, sizes
from kerasish.base.types import DType, Tensor
from kerasish.base.value_checks import check, values_are_readable

_REALS = int, float, np.integer, np.floating, np.bool_
_INT32 = np.iinfo("int32")
_INEXACT = frozenset(dtypes.FLOATS + dtypes.COMPLEX)
_PLAIN_DATA = (list, tuple, range, int, float)


def _is_tensor_like(x: object) -> bool:
    if hasattr(type(x), "__kerasish_tensor__"):
        return True
    # Asking the backend would load it, and data on the host needs none.
    on_host = isinstance(x, _PLAIN_DATA) or hasattr(type(x), "__array_interface__")
    return not on_host and kernels.is_tensor(x)


def _holds_tensors(x: object) -> bool:
    if isinstance(x, list | tuple):
        return any(_holds_tensors(item) for item in x if type(item) not in (int, float))
    return _is_tensor_like(x)


def _stack(items: Any, dtype: DType) -> Tensor:
    tensors = [as_tensor(item, dtype) for item in items]
    common = kernels.dtype(tensors[0])
    for x in tensors:
        common = dtypes.promote(common, kernels.dtype(x))
    return kernels.stack([kernels.cast(x, common) for x in tensors])


def numeric_array(x: Any, what: str = "a tensor", kinds: str = "biuf") -> np.ndarray:
    """`x` as an array of numbers, without a copy if it already is one."""
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"Got rows of different lengths as {what}, expected a rectangular array. "
            "Pad or cut the rows to one length."
        ) from error
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # Of the package ml_dtypes.
        return array.astype("float32")
    if array.dtype.kind == "O" and array.size and all(isinstance(n, _REALS) for n in array.flat):
        array = np.array(array.tolist())  # As from columns of a table that has text in others.
    if array.dtype.kind not in kinds:
        kind = "strings" if array.dtype.kind in "SUT" else f"dtype {array.dtype}"
        example = f", such as {array.item(0)!r:.60}" if array.size else ""
        raise ValueError(
            f"Got an array of {kind}{example} as {what}, expected numbers. Encode text as "
            "numbers, or convert with np.asarray(values, 'float32')."
        )
    # Only for a subclass, since `np.ma` is slow to import.
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and np.ma.is_masked(x):
        raise ValueError(f"Got a masked array as {what}. Fill its gaps with .filled(value).")
    return array


def _from_host(x: Any, dtype: DType) -> Tensor:
    array = numeric_array(x, kinds="biufc")
    if dtype is not None:
        name = dtypes.standardize_dtype(dtype)
        if array.dtype.kind == "c" and name not in dtypes.COMPLEX:
            raise dtypes.imaginary_part_lost(name)
    elif array is not x and str(getattr(x, "dtype", "")) == "bfloat16":
        name = "bfloat16"
    elif array.dtype.kind == "c":
        name = dtypes.promote("complex64", dtypes.floatx())
    elif array.dtype.kind == "f" and array.itemsize >= 8:
        name = dtypes.floatx()
    elif array.dtype.kind == "i" and not hasattr(x, "dtype"):  # Python's ints, as in Keras.
        fits = not array.size or (array.min() >= _INT32.min and array.max() <= _INT32.max)
        name = "int32" if fits else "int64"
    else:
        name = array.dtype.name
    # Always a copy, so that nothing done to the tensor reaches the user's array.
    copy = np.array(array, "float32" if name == "bfloat16" else name, order="C")
    return kernels.cast(kernels.from_numpy(copy), name)


def as_tensor(x: Any, dtype: DType = None) -> Tensor:
    """A tensor stays itself and a variable gives its value. float64 arrays become `floatx()`."""
    if hasattr(x, "__kerasish_tensor__"):
        x = x.__kerasish_tensor__()
    elif not kernels.is_tensor(x):
        return _stack(x, dtype) if _holds_tensors(x) else _from_host(x, dtype)
    return x if dtype is None else kernels.cast(x, dtypes.standardize_dtype(dtype))


def as_float(x: Any) -> Tensor:
    """Like `as_tensor`, but integers and bools become `floatx()`."""
    x = x if kernels.is_tensor(x) else as_tensor(x)
    return x if kernels.dtype(x) in dtypes.FLOATS else kernels.cast(x, dtypes.floatx())


def as_inexact(x: Any) -> Tensor:
    """`as_float`, for a function that takes complex numbers too."""
    x = x if kernels.is_tensor(x) else as_tensor(x)
    return x if kernels.dtype(x) in _INEXACT else kernels.cast(x, dtypes.floatx())


def as_array(x: Any) -> np.ndarray:
    """The values on the host. The result may share memory with `x`."""
    return kernels.to_numpy(as_tensor(x)) if _is_tensor_like(x) else np.asarray(x)


def cast_if_exact(x: Tensor, dtype: str) -> Tensor:
    """Casts a tensor, unless it holds integers that `dtype` cannot: those stay as they are."""
    source = kernels.dtype(x)
    if source in dtypes.INTEGERS and source != dtype and dtype != "bool" and not sizes.is_empty(x):
        low, high = dtypes.exact_range(dtype)
        least, greatest = dtypes.exact_range(source)
        if least < low or greatest > high:
            if not values_are_readable():
                wide = kernels.cast(x, "int64")
                fits = kernels.clip(wide, max(low, least), min(high, greatest)) == wide
                check(fits, f"Got an integer that {dtype} cannot hold exactly.")
                return kernels.cast(x, dtype)
            least, greatest = map(int, kernels.extremes(x))
            if least < low or greatest > high:
                return x
    return kernels.cast(x, dtype)
