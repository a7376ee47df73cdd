"""How tensors cross between users' code and the library's.

Users' code always gets user tensors: `x += y` makes a new one, and arrays mix with them. The
library's own code gets the backend's plain tensors, on which each operation is cheaper.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.built_in import is_built_in
from kerasish.base.context import CallContext, context
from kerasish.base.types import Config, Nest
from kerasish.graph import tags


def plain(x: Any) -> Any:
    return kernels.alias(x) if kernels.is_user_tensor(x) else x


def plain_arguments(args: tuple) -> tuple:
    if len(args) == 1 and kernels.is_user_tensor(args[0]):
        return (kernels.alias(args[0]),)
    return tuple([nest.map_leaves(plain, x) for x in args])


def apart_from_weights(x: Any) -> Any:
    """For a result that outlasts its call. A weight keeps changing, and that must not."""
    is_shared = kernels.is_tensor(x) and kernels.is_of_weight(x)
    # The backend may be unsure. An activation's result is new, and its copy would lack the logits.
    return tags.private_copy(plain(x)) if is_shared and not tags.activation_of(x) else x


def user_results(outputs: Nest, given: Nest = ()) -> Nest:
    """New results as user tensors. The caller's own tensors, in `given`, stay as they are."""
    if kernels.is_tensor(outputs) and type(given) is tuple:  # Users' every op and layer comes here.
        for x in given:
            if x is outputs or isinstance(x, nest.NESTS):
                break
        else:
            return kernels.as_user_tensor(outputs)
    theirs = set(map(id, nest.flatten(given)))

    def convert(x: Any) -> Any:
        if isinstance(x, np.number | np.bool_) and kernels.is_tensor(array := np.asarray(x)):
            x = array  # NumPy's operators make a scalar of an array without axes.
        if not kernels.is_tensor(x):
            return x
        return kernels.as_user_tensor(kernels.alias(x) if id(x) in theirs else x)

    return nest.map_leaves(convert, outputs)


def user_tensors(outputs: Nest, given: Nest = ()) -> Nest:
    """`user_results`, for those that leave the outermost call."""
    return user_results(nest.map_leaves(apart_from_weights, outputs), given)


def _user_alias(x: Any) -> Any:
    if not kernels.is_tensor(x) or kernels.is_user_tensor(x):
        return x
    return kernels.as_user_tensor(kernels.alias(x))


def for_user_code(tensors: Nest) -> Nest:
    """User tensors for some that the library goes on holding."""
    return nest.map_leaves(_user_alias, tensors)


def call_user_code(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function with user tensors. A lone result is made plain."""
    running = context.call or CallContext()
    outer, running.in_user_code = running.in_user_code, True
    try:
        # Several stay as they are: one may be computed from another, and not from an alias of it.
        return plain(function(*for_user_code(args), **for_user_code(kwargs)))
    finally:
        running.in_user_code = outer


def as_user_code(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a user's own `__call__`, which the library calls as it would any other."""

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        if context.call is None or context.call.in_user_code:
            return method(*args, **kwargs)
        return call_user_code(method, *args, **kwargs)

    return run


def mark_as_op(function: Callable[..., Any]) -> None:
    # Itself, and not True, since `functools.wraps` would copy that to a user's function.
    vars(function)["_kerasish_op"] = function


def is_op(function: object) -> bool:
    return getattr(function, "_kerasish_op", None) is function


def call_given(function: Callable[..., Any], *args: Any) -> Any:
    """For what a layer was given to call, such as a regularizer. It may be built in, or not."""
    if is_op(function) or is_built_in(type(function)):
        return function(*args)
    result = call_user_code(function, *args)
    return for_user_code(result) if context.call is None or context.call.in_user_code else result


def from_user_code(
    running: CallContext, function: Callable[..., Any], args: tuple, kwargs: Config
) -> Any:
    """Calls one of the library's functions on plain tensors, and gives user tensors."""
    outer, running.in_user_code = running.in_user_code, False
    try:
        inner, named = plain_arguments(args), kwargs and nest.map_leaves(plain, kwargs)
        result = function(*inner, **named)
        if args and hasattr(type(args[0]), "assign") and not getattr(args[0], "trainable", True):
            result = nest.map_leaves(apart_from_weights, result)  # A `call` may assign to it next.
        if running.follow_originals:
            result = running.follow_originals(function, inner, named, result)
        return user_results(result, (args, kwargs) if kwargs else args)
    finally:
        running.in_user_code = outer


def at_boundary(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls one of the library's functions inside a call context, making one if there is none."""
    running = context.call
    if running is None:
        with CallContext() as running:
            result = from_user_code(running, function, args, kwargs)
            is_ready = kernels.is_user_tensor(result) and not kernels.is_of_weight(result)
            return result if is_ready else user_tensors(result)
    if running.in_user_code:
        return from_user_code(running, function, args, kwargs)
    return function(*args, **kwargs)
