"""`tf.function`, and the functions that call Python."""

import functools
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from kerasish import tracking
from kerasish.base import checks, nest
from kerasish.base.contexts import setting
from kerasish.base.types import Config, Nest
from kerasish.data.dataset import elements
from kerasish.export import functions
from kerasish.tensorflow.arrays import cast, convert_to_tensor
from kerasish.tensorflow.kinds import AnyShapeSpec, TensorSpec, is_tensor

# While `tf.summary.trace_on` lasts: each outermost function called, and its last arguments.
noted_calls: ContextVar[Any] = ContextVar("noted_calls", default=None)
_MOST_AXES = 4
# They say how to trace or compile, and change no result.
_HINTS = (
    "autograph", "jit_compile", "reduce_retracing", "experimental_compile",
    "experimental_relax_shapes", "experimental_follow_type_hints", "experimental_autograph_options",
)  # fmt: skip


def _with_tensors(value: Nest, kinds: Any) -> Nest:
    """`value` itself if none of its leaves is of these kinds."""

    def converted(x: Any) -> Any:
        if not isinstance(x, kinds):
            return x
        return convert_to_tensor(x) if np.asarray(x).dtype.kind in "biufcSU" else x

    is_needed = any(isinstance(x, kinds) for x in nest.flatten(value))
    return nest.map_leaves(converted, value) if is_needed else value


class Function(functions.Function):
    """Arrays go in as tensors of their own dtype, and numbers and variables come out as tensors."""

    open_signature: Any = None  # An `input_signature` that leaves some number of axes open.

    def _kerasish_signatures(self) -> list[Config]:
        """A trace has a fixed number of axes, so it is saved for each number that it takes."""
        for rank in range(_MOST_AXES + 1) if self.open_signature else ():
            with suppress(ValueError, TypeError, IndexError, RuntimeError):
                self.get_concrete_function(*_with_rank(self.open_signature, rank))
        return super()._kerasish_signatures()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        bound = super().__get__(instance, owner)
        bound.__class__ = type(self)
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _with_tensors((args, kwargs), np.ndarray | np.generic)
        if (calls := noted_calls.get()) is not None:
            calls[self] = args, kwargs
            with setting(noted_calls, None):
                return self(*args, **kwargs)
        made = int | float | str | np.ndarray | np.generic | tracking.Variable
        return _with_tensors(super().__call__(*args, **kwargs), made)


def function(func: Any = None, input_signature: Any = None, *hints: Any, **named: Any) -> Any:
    """A `kerasish.function`: a call runs the Python code, and only saving traces it."""
    for name in named.keys() - {*_HINTS}:
        raise checks.unknown_argument("function", name, ["input_signature", *_HINTS])
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    if any(isinstance(spec, AnyShapeSpec) for spec in nest.flatten(input_signature)):
        made = Function(_with_dtypes(func, input_signature))
        made.open_signature = input_signature
        return made
    return Function(func, input_signature)


def _with_rank(specs: Nest, rank: int) -> Nest:
    return nest.map_leaves(
        lambda x: TensorSpec([None] * rank, x.dtype) if isinstance(x, AnyShapeSpec) else x, specs
    )


def _with_dtypes(func: Callable[..., Any], specs: Any) -> Callable[..., Any]:
    """For a signature that leaves the number of axes open, which a trace cannot."""

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        first = max(len(args) - len(specs), 0)  # After a method's `self`.
        typed = [
            convert_to_tensor(x, spec.dtype) if hasattr(spec, "dtype") else x
            for x, spec in zip(args[first:], specs, strict=False)
        ]
        return func(*args[:first], *typed, **kwargs)

    return call


def _calling(owner: str, prepare: Callable[[Any], Any]) -> Callable[..., Any]:
    def call(
        func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: Any = None
    ) -> Any:
        if func is None:
            return functools.partial(call, Tout=Tout)
        if inp is None:
            return functools.wraps(func)(lambda *args: call(func, args, Tout))
        result = func(*[prepare(x if is_tensor(x) else convert_to_tensor(x)) for x in inp])
        is_several = isinstance(Tout, list | tuple)
        wanted = Tout if is_several else [] if Tout is None else [Tout]
        is_one = len(wanted) == 1 and not (isinstance(result, list | tuple) and len(result) == 1)
        results = [result] if is_one or not is_several else list(result) if wanted else []
        if wanted and len(results) != len(wanted):
            raise ValueError(f"{owner}: got {len(results)} results for the dtypes {Tout}.")
        typed = [cast(y, getattr(t, "dtype", t)) for y, t in zip(results, wanted, strict=False)]
        return typed if is_several else typed[0] if typed else None

    call.__name__ = call.__qualname__ = owner
    call.__doc__ = "Calls `func` on `inp`, and gives its results the dtypes `Tout`."
    return call


py_function = _calling("py_function", convert_to_tensor)
numpy_function = _calling("numpy_function", lambda x: elements.as_numpy(elements.to_leaf(x)))
