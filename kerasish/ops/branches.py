"""Choices between computations. Only the chosen one runs, so the others add to no gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest
from kerasish.base.context import context
from kerasish.base.errors import FileError
from kerasish.base.types import Nest, Tensor
from kerasish.graph.boundary import plain
from kerasish.graph.symbol import is_symbol
from kerasish.graph.tracing import is_tracing
from kerasish.ops.carried import Layout, refuse_symbols
from kerasish.tensors.convert import as_array, as_tensor

__all__ = ["cond", "switch"]

_MOST_DETOURS = 4  # Inside each other. A function that recurs through `cond` would never end.


def scalar(owner: str, name: str, x: Any, dtype: str) -> Tensor:
    """The one value that steers a loop or a choice, as a tensor without axes."""
    refuse_symbols(owner, name, x)
    if x is None or callable(x):
        raise checks.refuse(owner, name, x, "one value")
    x = plain(as_tensor(x))
    if any(size != 1 for size in x.shape):
        raise ValueError(
            f"{owner}: got {name} of shape {tuple(x.shape)}, expected one value. Reduce it with "
            "ops.any or ops.all. To choose for each element, use ops.where."
        )
    if dtype != "bool" and kernels.dtype(x) in dtypes.FLOATS:
        raise ValueError(f"{owner}: got {name} of dtype {kernels.dtype(x)}, expected an integer.")
    return kernels.cast(kernels.reshape(x, ()) if x.ndim else x, dtype)


def is_true(owner: str, name: str, x: Any) -> bool:
    return x if isinstance(x, bool) else bool(as_array(scalar(owner, name, x, "bool")))


def whole_number(owner: str, name: str, x: Any) -> int:
    return int(x if checks.is_int(x) else as_array(scalar(owner, name, x, "int64")))


def is_traced(x: Any) -> bool:
    """Whether the value is unknown until a traced function runs."""
    on_host = isinstance(x, int | float | np.generic | np.ndarray) or x is None
    return context.tracer is not None and not on_host and not is_symbol(x)


def require_functions(owner: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{owner}: got {type(function).__name__} as {name}, expected a function. "
                "Pass the computation itself, as in `lambda: x + 1`, and not its result."
            )


def _traced(owner: str, pred: Tensor, *branches: Callable[[], Nest]) -> Nest:
    layouts: list[Layout] = []

    def flat(branch: Callable[[], Nest]) -> list[Tensor]:
        result = branch()
        layouts.append(Layout(result))
        return layouts[0].leaves_like(result, f"{owner}: the branches differ in", "result")

    results = context.tracer.cond(pred, *(partial(flat, b) for b in branches))  # type: ignore[union-attr]
    return layouts[0].pack(results)


def build_unreached(function: Callable[..., Any], *args: Any) -> None:
    """While a model is built on zeros, runs code that they do not reach, to build its layers."""
    if (run := context.dry_run) and not is_tracing() and run.detours < _MOST_DETOURS:
        run.detours += 1
        try:
            function(*args)
        except FileError:  # Weights that were waiting for this build do not fit.
            raise
        except Exception:  # The condition may be there to prevent just this.
            pass
        finally:
            run.detours -= 1


def _chosen(index: Any, chosen: int, branches: Sequence[Callable[..., Nest]], *args: Any) -> Nest:
    run = context.dry_run
    may_vary = kernels.is_tensor(index) and not is_tracing()
    if run and may_vary and not run.detours and run.note_values_read(len(branches) - 1):
        run.detours += 1  # The branches' shapes may differ, so each has a dry run of its own.
        try:
            return branches[(chosen + run.variant) % len(branches)](*args)
        finally:
            run.detours -= 1
    for other in branches if kernels.is_tensor(index) else ():
        if other is not branches[chosen]:
            build_unreached(other, *args)
    return branches[chosen](*args)


def cond(pred: Any, true_fn: Callable[[], Nest], false_fn: Callable[[], Nest]) -> Nest:
    """Calls one of the two functions, by the value of a scalar.

    >>> ops.cond(ops.sum([1, 2]) > 2, lambda: "more", lambda: "less")
    'more'
    """
    require_functions("cond", true_fn=true_fn, false_fn=false_fn)
    if is_traced(pred):
        return _traced("cond", scalar("cond", "pred", pred, "bool"), true_fn, false_fn)
    return _chosen(pred, is_true("cond", "pred", pred), (false_fn, true_fn))


def switch(index: Any, branches: Sequence[Callable[..., Nest]], *operands: Any) -> Nest:
    """`branches[index](*operands)`. As in Keras, an index out of range picks the nearest end."""
    if not isinstance(branches, nest.NESTS[:2]) or not branches:
        raise checks.refuse("switch", "branches", branches, "a list of at least one function")
    require_functions("switch", **{f"branches[{i}]": branch for i, branch in enumerate(branches)})
    last = len(branches) - 1
    if not is_traced(index):
        chosen = min(max(whole_number("switch", "index", index), 0), last)
        return _chosen(index, chosen, branches, *operands)
    index = scalar("switch", "index", index, "int64")

    def among(first: int) -> Nest:
        this = partial(branches[first], *operands)
        if first == last:
            return this()
        is_this = kernels.binary("less_equal", index, first)
        return _traced("switch", is_this, this, partial(among, first + 1))

    return among(0)
