"""Shapes that are tuples, and have the methods of TensorFlow's too."""

import math
from collections.abc import Iterable
from typing import Any, NoReturn

from kerasish.base.sizes import is_free


class TensorShape(tuple):
    """A size for each axis, or None for one that is not known.

    It is made as a tuple is, which costs least. `shape_of` takes every form that TensorFlow does.
    """

    __slots__ = ()
    __hash__ = tuple.__hash__

    def as_list(self) -> list[Any]:
        return list(self)

    @property
    def rank(self) -> int:
        return len(self)

    ndims, dims = rank, property(as_list)

    def is_fully_defined(self) -> bool:
        return all(size is not None for size in self)

    def num_elements(self) -> int | None:
        return math.prod(self) if self.is_fully_defined() else None

    numel = num_elements  # As torch's shapes have it.

    def is_compatible_with(self, other: Any) -> bool:
        if (other := shape_of(other)) is UNKNOWN:
            return True
        return len(self) == len(other) and all(
            m is None or n is None or is_free(m) or is_free(n) or m == n
            for m, n in zip(self, other, strict=True)
        )

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Got the shape {self}, expected one that fits {shape_of(other)}.")

    def merge_with(self, other: Any) -> "TensorShape":
        """With each size that either of the two knows."""
        self.assert_is_compatible_with(other := shape_of(other))
        if other is UNKNOWN:
            return self
        return TensorShape(n if m is None else m for m, n in zip(self, other, strict=True))

    def concatenate(self, other: Any) -> "TensorShape":
        return TensorShape((*self, *shape_of(other)))

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return type(self)(item) if type(key) is slice else item

    def __add__(self, other: Any) -> Any:
        return type(self)((*self, *other)) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return type(self)((*other, *self)) if isinstance(other, list | tuple) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return type(self)(tuple(self) * count)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> Any:
        return tuple.__eq__(self, tuple(other) if type(other) is list else other)

    def __ne__(self, other: object) -> Any:
        return tuple.__ne__(self, tuple(other) if type(other) is list else other)


class _UnknownShape:
    """Of any number of axes. It is no tuple, since it would pass for a scalar's shape."""

    rank = ndims = dims = None

    def is_compatible_with(self, other: Any) -> bool:
        return True

    def is_fully_defined(self) -> bool:
        return False

    def as_list(self) -> NoReturn:
        raise ValueError("The number of axes is not known. State a size or None for each.")

    __iter__ = as_list

    def __repr__(self) -> str:
        return "<unknown>"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _UnknownShape()


def shape_of(dims: Any) -> TensorShape:
    """One size, several, or None for `UNKNOWN`."""
    if dims is None or dims is UNKNOWN:
        return UNKNOWN
    is_several = isinstance(dims, Iterable) and getattr(dims, "ndim", 1) != 0
    sizes = dims if is_several else [dims]
    return TensorShape(n if n is None or is_free(n) else int(n) for n in sizes)


class Shaped:
    """TensorFlow's methods for whatever has a `shape`."""

    __slots__ = ()
    shape: Any

    def get_shape(self) -> TensorShape:
        """The shape, with TensorFlow's methods such as `as_list`."""
        return TensorShape(self.shape)

    def set_shape(self, shape: Any) -> None:
        """Checks it. Only a symbolic tensor has sizes left to learn."""
        self.get_shape().assert_is_compatible_with(shape)
