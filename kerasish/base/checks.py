"""Checks of arguments. Each names the owner, what came and what was expected."""

import functools
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any, cast

from kerasish.base import signatures, tracebacks
from kerasish.base.errors import UnknownArgumentError, WrongTypeError, describe
from kerasish.base.naming import suggest
from kerasish.base.sizes import is_free
from kerasish.base.types import Function


def refuse(
    owner: object, name: str, value: object, expected: str, fix: str = "", has_type: bool = True
) -> ValueError:
    message = f"{describe(owner)}: got {name}={value!r}, expected {expected}. {fix}".strip()
    return ValueError(message) if has_type else WrongTypeError(message)


def is_int(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(owner: object, name: str, value: Any, least: int | None = 1, fix: str = "") -> int:
    if not is_int(value) or (least is not None and value < least):
        if is_free(value):
            return value
        expected = {None: "an int", 1: "a positive int"}.get(least, f"an int of at least {least}")
        raise refuse(owner, name, value, expected, fix, is_int(value))
    return int(value)


def integers(owner: object, name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
    """One int repeated `count` times, or `count` ints."""
    items = tuple(value) if isinstance(value, Iterable) else (value,) * count
    if len(items) != count or not all(is_int(item) and item >= least for item in items):
        expected = f"an int or {count} ints, each at least {least}"
        raise refuse(owner, name, value, expected, has_type=all(map(is_int, items)))
    return tuple(map(int, items))


def _unwrapped(value: Any) -> Any:
    """The number in a scalar array or tensor, as from `ops.sqrt(64)`, unless it may yet change."""
    is_scalar = getattr(value, "ndim", None) == 0 and hasattr(value, "item")
    may_change = hasattr(value, "assign") or getattr(value, "requires_grad", False)
    return value.item() if is_scalar and not may_change else value


def number(
    owner: object, name: str, value: Any, least: float = 0.0, most: float = float("inf")
) -> float:
    value = _unwrapped(value)
    if not isinstance(value, Real) or not least <= float(value) <= most:
        bounds = f"of at least {least:g}" if most == float("inf") else f"from {least:g} to {most:g}"
        raise refuse(owner, name, value, f"a number {bounds}", has_type=isinstance(value, Real))
    return float(value)


def positive(owner: object, name: str, value: Any) -> float:
    value = _unwrapped(value)
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise refuse(owner, name, value, "a positive number")
    return float(value)


def fraction(owner: object, name: str, value: Any, fix: str = "") -> float:
    value = _unwrapped(value)
    if not isinstance(value, (float, Real)) or not 0 <= float(value) < 1:
        raise refuse(owner, name, value, f"0 <= {name} < 1", fix)
    return float(value)


def choice(owner: object, name: str, value: Any, options: Collection[Any]) -> Any:
    """One of `options`. Strings match in any case."""
    chosen = value.lower() if isinstance(value, str) else value
    if chosen not in list(options):
        raise refuse(owner, name, value, "one of " + ", ".join(map(repr, options)))
    return chosen


def unsupported(owner: object, **arguments: Any) -> None:
    """Refuses Keras arguments that are not implemented, unless they are None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(
                f"{describe(owner)}: got {name}={value!r}, which kerasish does not implement. "
                "Leave the argument out."
            )


@functools.cache
def keywords_of(function: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    """The names that `function` takes by keyword, and whether it takes `**kwargs` too."""
    parameters = signatures.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return frozenset(named) - {"self"}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def unknown_argument(owner: str, name: str, known: Iterable[str]) -> UnknownArgumentError:
    return UnknownArgumentError(f"{owner}: unknown argument {name!r}. {suggest(name, known)}")


_RENAMED = {"smart_resize": "crop_to_aspect_ratio"}  # Since Keras 2.


def known_keywords(function: Function) -> Function:
    """Makes an unknown keyword an error that suggests the near name."""

    owner = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        known, _ = keywords_of(function)
        try:
            for name in [name for name in kwargs if name not in known]:
                if (new := _RENAMED.get(name)) not in known or new in kwargs:
                    raise unknown_argument(owner, name, known)
                kwargs[new] = kwargs.pop(name)
            return function(*args, **kwargs)
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    return cast(Function, checked)
