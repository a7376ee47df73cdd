"""How tensors cross between users' code, which has user tensors, and the library's."""

from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.context import CallContext, context
from kerasish.base.types import Nest


def plain(x: Any) -> Any:
    return kernels.alias(x) if kernels.is_user_tensor(x) else x


def user_tensors(outputs: Nest, given: Nest = ()) -> Nest:
    """`outputs` as users get them. The caller's own tensors, in `given`, are left as they are."""
    theirs = set(map(id, nest.flatten(given)))

    def as_user_tensor(x: Any) -> Any:
        if not kernels.is_tensor(x):
            return x
        return kernels.as_user_tensor(kernels.alias(x) if id(x) in theirs else x)

    return nest.map_leaves(as_user_tensor, outputs)


def for_user_code(tensors: Nest) -> Nest:
    """user tensors, for a user's function that the library calls with its own tensors."""
    return user_tensors(tensors, tensors)


def from_user_code(
    running: CallContext, function: Callable[..., Any], args: tuple, kwargs: dict
) -> Any:
    """Calls `function` on plain tensors, and exposes what it returns."""
    was_in_user_code, running.in_user_code = running.in_user_code, False
    try:
        inner_args, inner_kwargs = nest.map_leaves(plain, (args, kwargs))
        return user_tensors(function(*inner_args, **inner_kwargs), (args, kwargs))
    finally:
        running.in_user_code = was_in_user_code


def at_boundary(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function` inside a call, making one if there is none."""
    running = context.call
    if running is None:
        with CallContext() as running:
            return from_user_code(running, function, args, kwargs)
    return (
        from_user_code(running, function, args, kwargs)
        if running.in_user_code
        else function(*args, **kwargs)
    )
