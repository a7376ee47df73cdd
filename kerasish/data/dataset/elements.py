"""The elements of a pipeline, as it holds them and as users see them.

Inside, an element is a nest of tuples and dicts. Its leaves are plain arrays, strings, and other
objects that are passed along untouched. Stages never change one, so they need not copy it.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from kerasish.backend.numpy.storage import Tensor
from kerasish.base import dtypes, nest, text
from kerasish.base.shapes import Shaped, TensorShape
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.foreign import is_a
from kerasish.tensors.convert import as_array

_ARRAYS = (np.ndarray, np.generic)
_SHAPE = vars(np.ndarray)["shape"]


def as_numpy(leaf: Any) -> Any:
    """A copy as TensorFlow's `.numpy()` gives it: strings are bytes, and a scalar has no axes."""
    if isinstance(leaf, str):
        return leaf.encode(errors="surrogateescape")
    if isinstance(leaf, bytes):
        return bytes(leaf)
    if text.is_text(leaf):
        return np.frompyfunc(as_numpy, 1, 1)(np.asarray(leaf))
    return np.array(leaf)[()] if isinstance(leaf, _ARRAYS) else leaf


def to_text(value: str | bytes) -> str:
    """The inverse of `as_numpy`, also for bytes that are not UTF-8."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _equal(strings: Any, other: Any) -> Any:
    """Element by element, and alike for a string and its bytes."""
    pair = (as_numpy(to_array(x).astype(object, copy=False)) for x in (strings, other))
    return _for_user(np.equal(*map(to_array, pair)))


class _String(Shaped):
    shape, ndim, dtype, numpy = TensorShape(), 0, "string", as_numpy

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str | bytes):
            return as_numpy(self) == as_numpy(other)
        is_several = isinstance(other, list | tuple | np.ndarray) and text.holds_text(other)
        return _equal(self, other) if is_several else NotImplemented

    def __ne__(self, other: object) -> Any:
        same = self.__eq__(other)
        return same if same is NotImplemented else same ^ True

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, str | bytes):
            return NotImplemented
        return self._like(as_numpy(self) + as_numpy(other))

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, str | bytes):
            return NotImplemented
        return self._like(as_numpy(other) + as_numpy(self))

    def __getitem__(self, key: Any) -> Any:
        if key is None or key is ... or isinstance(key, tuple):  # As a tensor takes them.
            return _for_user(to_array(to_leaf(self)))[key]
        return super().__getitem__(key)  # type: ignore[misc]

    def _like(self, data: bytes) -> Any:
        return Text(to_text(data)) if isinstance(self, str) else Bytes(data)


class Text(_String, str):
    __hash__ = str.__hash__


class Bytes(_String, bytes):
    __hash__ = bytes.__hash__


class Array(Tensor, Shaped):
    """An array that has `.numpy()`, as have its items. One number can be the key of a dict."""

    numpy = as_numpy
    shape: Any = property(lambda self: TensorShape(_SHAPE.__get__(self)), _SHAPE.__set__)

    def __getitem__(self, key: Any) -> Any:
        item = np.ndarray.__getitem__(self, key)
        return item if isinstance(item, np.ndarray) else _for_user(item)

    def __eq__(self, other: object) -> Any:
        is_text = self.dtype.kind == "O" and text.holds_text(self) and text.holds_text(other)
        return _equal(self, other) if is_text else np.ndarray.__eq__(self, other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if self.dtype.kind == "O" else np.ndarray.__ne__(self, other)

    def __truediv__(self, other: Any) -> Any:
        """Pixels give float32, as in TensorFlow."""
        is_small = self.dtype.kind in "iu" and self.itemsize <= 2
        return np.ndarray.__truediv__(self.astype("float32") if is_small else self, other)

    __itruediv__ = __truediv__

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.tolist())

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _for_user(leaf: Any) -> Any:
    if isinstance(leaf, str | bytes):
        return Text(leaf) if isinstance(leaf, str) else Bytes(leaf)
    return np.array(leaf).view(Array) if isinstance(leaf, _ARRAYS) else leaf


def for_user(element: Nest) -> Nest:
    """A copy, so that changing it cannot reach the source or a cache."""
    return nest.map_leaves(_for_user, element)


def is_tensor(value: object) -> bool:
    """Whether it is a variable or a library's tensor. Asking the backend would load it."""
    return hasattr(value, "__kerasish_tensor__") or is_a(value, "torch", "Tensor")


def _from_python(value: Any) -> Any:
    """Numbers get TensorFlow's dtypes: int32 where it fits, and `floatx()`."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if is_tensor(first):
        return as_array(value)
    if isinstance(first, os.PathLike):
        value = np.frompyfunc(os.fspath, 1, 1)(np.array(value, object))
    if (strings := text.as_text(value)) is not None:
        return strings
    try:
        array = np.array(value)
    except ValueError as error:
        raise ValueError(
            f"Got a list whose items differ in shape, {summary(value[:3])}, expected one array. "
            "For several arrays use a tuple, as in (x, y). For rows of different lengths "
            "use from_generator and padded_batch."
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"Got the list {value!r:.80}, expected numbers or strings of one kind. Put unlike "
            "parts in a tuple or a dict, as in (x, y)."
        )
    if isinstance(first, _ARRAYS) or array.dtype.kind in "bu":
        return array
    narrow = array.astype(dtypes.floatx() if array.dtype.kind == "f" else "int32")
    return narrow if array.dtype.kind == "f" or (narrow == array).all() else array


def to_leaf(value: Any) -> Any:
    """Always a copy: a generator may fill one buffer again and again."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bytes):
        return str(value) if isinstance(value, str) else bytes(value)
    if isinstance(value, list | range | Number) and not isinstance(value, np.generic):
        array = _from_python(value)
    elif frames.is_table(value):
        array = np.array(frames.to_array(value, "a Dataset's data", lambda: True), order="C")
    elif is_tensor(value) or hasattr(value, "__array__"):
        if hasattr(value, "filled") and np.ma.is_masked(value):
            raise ValueError("Got a masked array. Fill its gaps with .filled(value).")
        array = np.array(as_array(value) if is_tensor(value) else np.asarray(value))
    else:
        return value
    if not text.is_text(array):
        return array
    if not array.ndim:
        return to_leaf(array.item())
    is_unchecked = array.dtype.kind == "O" and array.size and not isinstance(value, list)
    return _from_python(array.tolist()) if is_unchecked else array.astype(object, copy=False)


def from_user(value: Any, leaf: Callable[[Any], Any] = to_leaf) -> Nest:
    """As in `tf.data`, tuples and dicts are structure, and a list is one array."""
    if isinstance(value, tuple):
        return nest.like(value, [from_user(item, leaf) for item in value])
    if isinstance(value, Mapping):
        return {key: from_user(item, leaf) for key, item in value.items()}
    return leaf(value)


def from_result(value: Any) -> Nest:
    """What a function returns, for which `[x, y]` is a tuple unless it holds plain values."""
    if value is None:
        raise ValueError("The function returned None, expected an element. Is a `return` missing?")
    if isinstance(value, list) and any(
        isinstance(item, np.ndarray | _String | tuple | dict)
        or is_tensor(item)
        or frames.is_table(item)
        for item in value
    ):
        value = tuple(value)
    return from_user(value)


def to_array(leaf: Any) -> np.ndarray:
    return np.array(leaf, object) if isinstance(leaf, str | bytes) else np.asarray(leaf)


def summary(element: Nest) -> str:
    """For messages: strings and single values as they are, and arrays by their shape."""

    def brief(leaf: Any) -> Any:
        if not isinstance(leaf, _ARRAYS) or (text.is_text(leaf) and leaf.size <= 4):
            return leaf
        return f"<{leaf.dtype} of shape {leaf.shape}>" if leaf.ndim else leaf.item()

    return f"{nest.map_leaves(brief, element)!r:.300}"


def digest(element: Nest) -> int:
    """Of its arrays and strings. Other objects count only by their type."""
    import xxhash

    found = 0
    for leaf in nest.flatten(element):
        if isinstance(leaf, _ARRAYS) and not text.is_text(leaf):
            data = leaf.tobytes()
        else:
            is_known = isinstance(leaf, str | bytes | bool | np.ndarray)
            data = ascii(to_array(leaf).tolist() if is_known else type(leaf)).encode()
        found = xxhash.xxh3_64_intdigest(data, found)
    return found


def columns(items: Sequence[Nest]) -> list[Sequence[Any]]:
    """For each place in the structure, the leaves that `items` have there."""
    keys = _keys(items[0])
    for item in items:
        if _keys(item) != keys:
            raise ValueError(
                f"Got elements of different structure, {summary(items[0])} and {summary(item)}."
            )
    if keys is None:
        return [items]
    places = range(keys) if isinstance(keys, int) else [key for (key,) in nest.paths(keys)]
    return [column for key in places for column in columns([item[key] for item in items])]


def _keys(item: Nest) -> Any:
    if isinstance(item, dict):
        return dict.fromkeys(item)
    return len(item) if isinstance(item, tuple) else None


def _arrays(leaves: Sequence[Any]) -> list[np.ndarray]:
    arrays = list(map(to_array, leaves))
    if len({array.dtype.kind == "O" for array in arrays}) > 1:
        raise ValueError(f"Got numbers mixed with other values, {summary(tuple(leaves))}.")
    return arrays


def stack(leaves: Sequence[Any]) -> np.ndarray | None:
    if all(leaf is None for leaf in leaves):
        return None
    arrays = _arrays(leaves)
    for place, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"Got shape {arrays[0].shape} first in a batch and {array.shape} at place {place}, "
                "expected one shape. Resize in a map before, or use padded_batch."
            )
    return np.stack(arrays)


def pad_and_stack(leaves: Sequence[Any], shape: tuple | None, value: Any) -> np.ndarray:
    """A size of None in `shape` is the longest there is."""
    arrays = _arrays(leaves)
    shape = (None,) * arrays[0].ndim if shape is None else shape
    for array in arrays:
        if array.ndim != len(shape) or any(
            size is not None and found > size
            for found, size in zip(array.shape, shape, strict=True)
        ):
            raise ValueError(
                f"Got shape {array.shape}, which cannot be padded to {shape}. Cut the elements "
                "in a map before, or change padded_shapes."
            )
    sizes = [max(a.shape[i] for a in arrays) if n is None else n for i, n in enumerate(shape)]
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or arrays[:1])
    is_text = dtype.kind == "O"
    value = ("" if is_text else 0) if value is None else to_leaf(value)
    if isinstance(value, str | bytes) != is_text or (
        dtype.kind in "biu" and np.asarray(value).astype(dtype) != value
    ):
        raise ValueError(f"Got the padding value {value}, which {dtype} data cannot hold.")
    batch = np.full((len(arrays), *sizes), value, dtype)
    for place, array in enumerate(arrays):
        corner: Any = (place, *map(slice, array.shape), ...)
        batch[corner] = array
    return batch


def row_count(element: Nest) -> int:
    """The size of the first axis, which all leaves share."""
    shapes: list = [getattr(x, "shape", ()) for x in nest.flatten(element) if x is not None]
    if not shapes or () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"Got {summary(element)}, expected arrays with a first axis of the same length."
        )
    return shapes[0][0]
