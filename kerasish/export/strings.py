"""Strings in a trace. No backend has them, so a tensor of their shape stands behind them."""

from typing import Any, NoReturn, Self

import numpy as np

from kerasish.backend.traces import TracingError
from kerasish.base.types import Tensor


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise TracingError(
        "Python was given strings that are not known while tracing. A traced function can only "
        "reshape them, and pass them to StringLookup, TextVectorization or Hashing."
    )


class _Unknown:
    """What code finds that looks into the array."""

    __str__ = __repr__ = __eq__ = __ne__ = __hash__ = __bool__ = __len__ = _refuse
    __getattr__ = __iter__ = __add__ = __radd__ = _refuse


class TracedStrings(np.ndarray):
    traced_strings: Tensor

    def __new__(cls, behind: Tensor) -> Self:
        strings = super().__new__(cls, (), object)
        strings.fill(_Unknown())
        strings.traced_strings = behind
        return strings

    @property  # type: ignore[misc]
    def shape(self) -> tuple:
        return tuple(self.traced_strings.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: Any) -> "TracedStrings":  # type: ignore[override]
        return TracedStrings(self.traced_strings.reshape(*shape))

    def __repr__(self) -> str:
        return f"<traced strings of shape {self.shape}>"

    __str__ = __repr__
    __getitem__ = __iter__ = __len__ = __array_function__ = __array_ufunc__ = _refuse
    size = property(_refuse)
