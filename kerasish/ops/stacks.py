"""A stack of tensors that gradients flow through."""

from typing import Any

import numpy as np

from kerasish.backend.history import Fetch
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, naming
from kerasish.base.errors import describe
from kerasish.base.types import DType, Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.graph.tracing import is_tracing
from kerasish.ops.arguments import NUMBERS
from kerasish.ops.carried import as_leaf, for_caller, refuse_symbols
from kerasish.ops.journal import once
from kerasish.tensors.convert import as_tensor

__all__ = ["Stack"]


class StackError(IndexError, ValueError):
    """Python's containers raise the first kind, and a closed file the second."""


class Stack:
    """Last in, first out. The tensors may differ in shape.

    They have one dtype. Gradients flow from a `pop()` to its `push()`, and `push(value,
    swap_memory=True)` moves the value to the swap file at once.

    These are errors: a push past `max_size`, a value of another dtype, a pop when it is empty, any
    use after `close()` or its `with` block, and use in a traced function.

    Args:
        max_size: The most that it holds. None or -1 sets no limit.
        dtype: Of every tensor. By default `floatx()`.
        name: For messages only: stacks of one name share nothing.

    >>> stack = ops.Stack()
    >>> for value in (1.0, [2.0, 3.0]):
    ...     _ = stack.push(value)
    >>> stack.pop().tolist(), len(stack)
    ([2.0, 3.0], 1)
    """

    def __init__(self, max_size: int | None = None, dtype: DType = None, name: str | None = None):
        self.name = name or naming.generate_name("stack")
        if max_size is not None:
            max_size = checks.integer(self, "max_size", max_size, -1)
        self.max_size = None if max_size == -1 else max_size
        self.dtype = dtypes.standardize_dtype(dtype)
        self._items: list[Fetch] | None = []

    def _open(self) -> list[Fetch]:
        if is_tracing():
            raise NotImplementedError(
                f"{describe(self)} cannot be used in a traced function. Collect values with "
                "ops.scan, or concatenate them onto a loop variable."
            )
        if self._items is None:
            raise StackError(f"{describe(self)} is closed. Make a new one.")
        return self._items

    def push(self, value: Any, swap_memory: bool = False) -> Tensor:
        """Adds `value`, and returns it as a tensor.

        With `swap_memory` it waits in a temporary file, or from a GPU in the host's memory.
        """
        refuse_symbols("Stack", "value", value)
        checks.choice(self, "swap_memory", swap_memory, (False, True))
        if type(value) in NUMBERS:
            x = as_leaf(value, self.dtype)
        else:  # A float64 array stays one only for a stack of that dtype.
            name = value.dtype.name if isinstance(value, np.ndarray | np.generic) else None
            fits = name == self.dtype or (name == "float64" and self.dtype == dtypes.floatx())
            x = for_caller(as_tensor(value, self.dtype if fits else None))
        if kernels.dtype(x) != self.dtype:
            raise ValueError(
                f"{describe(self)}: got a value of dtype {kernels.dtype(x)}, expected {self.dtype}."
                " Use ops.cast, or make the stack with that dtype."
            )
        once("stack", lambda: self._push(plain(x), swap_memory))
        return x

    def _push(self, x: Tensor, swap_memory: bool) -> None:
        items = self._open()
        if len(items) == self.max_size:
            raise StackError(
                f"{describe(self)} is full: a push would pass its max_size of {self.max_size}. "
                "Pop first, or make it with max_size=None."
            )
        if swap_memory:
            fetch, mask = kernels.swapped_out(x), tags.mask_of(x)
            items.append(lambda: tags.with_mask(fetch(), mask))
        else:
            copy = tags.private_copy(x)  # `x` may be a weight, or be changed in place.
            items.append(lambda: copy)

    def pop(self) -> Tensor:
        """Removes and returns the latest value."""
        return for_caller(once("stack", self._pop))

    def _pop(self) -> Tensor:
        if not (items := self._open()):
            raise StackError(f"{describe(self)} is empty, so there is nothing to pop.")
        x = items[-1]()
        del items[-1]
        return x

    def close(self) -> None:
        """Drops what it holds. Any later use is an error. A `with` block ends with this."""
        once("stack", self._close)

    def _close(self) -> None:
        self._open()
        self._items = None

    def __len__(self) -> int:
        return once("stack", lambda: len(self._open()))

    def __enter__(self) -> "Stack":
        len(self)
        return self

    def __exit__(self, *error: object) -> None:
        once("stack", lambda: setattr(self, "_items", None))

    def __repr__(self) -> str:
        size = "closed" if self._items is None else f"size={len(self._items)}"
        return f"<Stack {self.name!r} {size} dtype={self.dtype}>"
