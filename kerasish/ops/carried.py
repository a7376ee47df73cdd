"""Nests that pass between users' functions and loops, conditions or defined operators."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest
from kerasish.base.context import context
from kerasish.base.sizes import is_free
from kerasish.base.types import Nest, Tensor
from kerasish.graph.boundary import plain, user_tensors
from kerasish.graph.symbol import is_symbol, symbols_in
from kerasish.graph.tracing import is_tracing
from kerasish.ops.arguments import NUMBERS, dtype_with_number
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.variable import Variable


def refuse_symbols(owner: str, name: str, value: Nest) -> None:
    if symbols_in(value):
        raise TypeError(
            f"{owner}: got a symbolic tensor as {name}, which has no values yet. Put the {owner} "
            "in a layer's `call` or in a Lambda, and pass that layer each tensor that it uses."
        )


def caller_is_outside() -> bool:
    """Whether the code that called this op computes with user tensors."""
    running = context.call
    return not is_tracing() if running is None else running.in_user_code


def for_caller(x: Nest) -> Nest:
    return user_tensors(x) if caller_is_outside() else x


def is_numeric(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biuf"
    known = isinstance(x, (*NUMBERS, Variable)) or is_symbol(x) or kernels.is_tensor(x)
    return known or is_free(x)


def as_leaf(x: Any, dtype: str | None = None) -> Any:
    """A tensor for the caller. A Python number takes `dtype` if it fits."""
    if is_symbol(x) or (kernels.is_tensor(x) and not isinstance(x, np.ndarray)):
        return plain(x) if is_tracing() else x
    if type(x) in NUMBERS:
        fits = dtype and dtype_with_number(dtype, x) == dtype
        return for_caller(as_tensor(x, dtype if fits else None))
    if isinstance(x, np.ndarray | np.generic) and x.dtype == "float64":
        # NumPy widens what torch does not, so its float64 is no change of a float variable's dtype.
        is_data = not kernels.is_user_tensor(x) and caller_is_outside()
        narrowed = dtype if dtype in dtypes.FLOATS else dtypes.floatx() if is_data else None
        return for_caller(as_tensor(x, narrowed))
    # A variable keeps changing.
    return for_caller(kernels.copy(x.value) if isinstance(x, Variable) else as_tensor(x))


def dtype_of(x: Any) -> str:
    return x.dtype if is_symbol(x) else kernels.dtype(x)


def _sketch(value: Nest) -> str:
    text = repr(nest.map_leaves(lambda x: ... if is_numeric(x) else x, value))
    return text.replace("Ellipsis", "tensor")


class Layout:
    """The structure and the dtypes of a nest. Leaves that are not numeric, such as None, stay."""

    def __init__(self, value: Nest) -> None:
        self.paths = nest.paths(value)
        self.template = nest.map_leaves(lambda x: 0 if is_numeric(x) else x, value)
        self.fixed = nest.flatten(self.template)
        self.dtypes = [
            dtypes.standardize_dtype(x.dtype if kernels.is_tensor(x) else as_leaf(x).dtype)
            if is_numeric(x)
            else None
            for x in nest.flatten(value)
        ]

    def pack(self, tensors: Iterable[Tensor]) -> Nest:
        remaining = iter(tensors)
        pairs = zip(self.dtypes, self.fixed, strict=True)
        return nest.pack(self.template, [next(remaining) if dtype else x for dtype, x in pairs])

    def leaves_like(self, value: Nest, fault: str, name: str) -> list[Tensor]:
        """The tensors of `value`, which must have this layout. `fault` starts the error."""
        if nest.paths(value) != self.paths:
            raise ValueError(
                f"{fault} the structure of {name}: got {_sketch(value)}, expected "
                f"{_sketch(self.template)}."
            )
        tensors = []
        for i, (x, dtype) in enumerate(zip(nest.flatten(value), self.dtypes, strict=True)):
            if dtype is None and x is self.fixed[i]:
                continue
            numeric = is_numeric(x)
            tensors.append(as_leaf(x, dtype) if numeric else x)
            if numeric and dtype_of(tensors[-1]) == dtype:
                continue
            where = name + "".join(f"[{key!r}]" for key in self.paths[i])
            if numeric and dtype:
                raise ValueError(
                    f"{fault} the dtype of {where}: got {dtype_of(tensors[-1])}, expected {dtype}. "
                    "Use ops.cast on one of them, or write a float as 0.0 and not as 0."
                )
            if numeric or dtype or x != self.fixed[i]:
                raise ValueError(
                    f"{fault} the structure of {where}: got {_sketch(x)}, expected "
                    f"{'tensor' if dtype else repr(self.fixed[i])}."
                )
            tensors.pop()
        return tensors


def taken_apart(value: Nest) -> tuple[Layout, list[Tensor]]:
    value = nest.map_leaves(lambda x: as_leaf(x) if is_numeric(x) else x, value)
    return Layout(value), [x for x in nest.flatten(value) if is_numeric(x)]
