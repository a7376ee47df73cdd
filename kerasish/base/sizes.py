"""Sizes that may be free. In a trace, a size that was given as None is a symbol and not an int."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")
FREE_TYPES: set[type] = set()  # A backend that traces adds those of its symbols.


def is_free(size: object) -> bool:
    """Whether it is a number or a truth that only a run of the traced function will know."""
    return type(size) in FREE_TYPES


def fixed(shape: Iterable[Any]) -> tuple[int | None, ...]:
    """`shape` with None for each free size."""
    return tuple(
        n if type(n) is int else None if n is None or is_free(n) else int(n) for n in shape
    )


def surely(condition: Any) -> bool:
    """For a shortcut: False where `condition` depends on a free size."""
    return condition is True or (condition is not False and str(condition) == "True")


def is_empty(x: Any) -> bool:
    """Whether a tensor is known to have no elements."""
    return any(type(size) is int and not size for size in x.shape)


def remembering(function: Callable[..., Result]) -> Callable[..., Result]:
    """For arithmetic on shapes that a layer repeats at each call. Nobody may change a result."""
    cached = functools.lru_cache(1024, typed=True)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Result:
        try:
            return cached(*args)
        except TypeError:  # A list or a free size has no hash.
            pass
        return function(*args)

    return call


def may_broadcast(size: Any, full: Any) -> bool:
    """For a check that only gives a better message. With a free size it is left to the kernel."""
    return is_free(size) or is_free(full) or size in (1, full)
