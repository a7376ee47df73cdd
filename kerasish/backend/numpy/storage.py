"""Arrays as tensors."""

import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from kerasish.backend.operators import ARITHMETIC
from kerasish.base.context import context
from kerasish.base.dtypes import COMPLEX, imaginary_part_lost, standardize_dtype

# Arrays take no attributes, so tags are kept by id for as long as their array lives.
_tags: dict[int, dict[str, Any]] = {}


class Tensor(np.ndarray):
    """An array that has `.numpy()`, so that one script runs on every backend.

    `a += b` makes a new tensor, as it does in TensorFlow.
    """

    def numpy(self) -> Any:
        array = np.array(self)
        return array if array.ndim else array[()]

    @property
    def shape(self) -> Any:
        shape = super().shape
        return shape if context.dry_run is None else context.dry_run.shown(shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        np.ndarray.shape.__set__(self, shape)  # type: ignore[attr-defined]

    def __getitem__(self, key: Any) -> Any:
        if context.dry_run is not None:
            context.dry_run.note_index(super().shape, key if isinstance(key, tuple) else (key,))
        item = super().__getitem__(key)
        if context.call and context.call.follow_originals and isinstance(item, Tensor):
            item = context.call.follow_originals(np.ndarray.__getitem__, (self, key), {}, item)
        return np.array(item).view(Tensor) if isinstance(item, np.generic) else item


for _name in ARITHMETIC:
    setattr(Tensor, f"__i{_name}__", getattr(np.ndarray, f"__{_name}__"))


def is_tensor(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "biufc"


def from_numpy(array: np.ndarray) -> np.ndarray:
    return array


def to_numpy(x: np.ndarray) -> np.ndarray:
    return np.asarray(x)


def dtype(x: np.ndarray) -> str:
    return standardize_dtype(x.dtype)


def cast(x: np.ndarray, dtype: str) -> np.ndarray:
    if x.dtype.kind == "c" and dtype not in COMPLEX:
        raise imaginary_part_lost(dtype)
    return x.astype(dtype, copy=False)


def copy(x: np.ndarray) -> np.ndarray:
    return x.copy()


def full(shape: tuple[int, ...], value: float, dtype: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.full(shape, value, dtype)


def new_weight(x: np.ndarray) -> np.ndarray:
    if np.ndim(x) and x.size and not any(x.strides) and not x.flat[0]:
        return np.zeros(x.shape, x.dtype)  # These take no memory until they are written.
    return np.array(x, order="C")


def assign(weight: np.ndarray, value: np.ndarray) -> None:
    weight[...] = value


def set_tag(x: np.ndarray, name: str, value: Any) -> None:
    if id(x) not in _tags:
        _tags[id(x)] = {}
        weakref.finalize(x, _tags.pop, id(x))
    _tags[id(x)][name] = value


def get_tag(x: np.ndarray, name: str) -> Any:
    return _tags.get(id(x), {}).get(name)


def _with_tags_of(source: np.ndarray, x: np.ndarray) -> np.ndarray:
    for name, value in _tags.get(id(source), {}).items():
        set_tag(x, name, value)
    return x


def as_user_tensor(x: np.ndarray) -> np.ndarray:
    # A copy, since `x` may be a view of a weight.
    return _with_tags_of(x, np.array(x).view(Tensor))


def alias(x: np.ndarray) -> np.ndarray:
    return _with_tags_of(x, x.view(np.ndarray))


def user_value(weight: np.ndarray) -> np.ndarray:
    return weight.view(Tensor)


def is_user_tensor(x: object) -> bool:
    return type(x) is Tensor


def fingerprint(x: np.ndarray) -> Any:
    return x.tobytes()


def device_scope(name: str) -> AbstractContextManager[None]:
    if name.partition(":")[0] != "cpu":
        raise ValueError(f"kerasish.device: got {name!r}, but the numpy backend has only 'cpu'.")
    return nullcontext()
