"""What only Keras 2's `utils.generic_utils` had."""

import inspect
from collections.abc import Callable
from typing import Any


def has_arg(fn: Callable[..., Any], name: str, accept_all: bool = False) -> bool:
    """Whether `fn` takes the keyword `name`. With `accept_all`, its `**kwargs` count too."""
    parameters = inspect.signature(fn).parameters.values()
    return any(
        accept_all
        if p.kind is p.VAR_KEYWORD
        else p.name == name and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        for p in parameters
    )


def to_list(x: Any, allow_tuple: bool = False) -> list[Any]:
    """A list as it is, and anything else in a list. With `allow_tuple`, a tuple becomes one."""
    return x if isinstance(x, list) else [*x] if allow_tuple and isinstance(x, tuple) else [x]
