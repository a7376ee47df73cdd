"""Which classes are the library's own. Each says so: `class Dense(Layer, built_in=True)`."""

from functools import cache
from typing import Any

from kerasish.base.docstrings import shares_arguments


class MayBeBuiltIn:
    """The library knows what a built-in class's methods do. A subclass does not inherit that."""

    def __init_subclass__(cls, built_in: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._kerasish_built_in = built_in  # type: ignore[attr-defined]
        if built_in:
            shares_arguments(cls)


def is_built_in(cls: type) -> bool:
    return cls.__dict__.get("_kerasish_built_in", False)


def built_in_names(cls: type) -> list[str]:
    """Of the built-in classes that `cls` is or derives from, the nearest first."""
    return [base.__name__ for base in cls.__mro__ if is_built_in(base)]


def definer(cls: type, name: str) -> type:
    """The class whose attribute `cls` has under `name`."""
    return next(base for base in cls.__mro__ if name in vars(base))


def has_built_in(cls: type, method: str) -> bool:
    return is_built_in(definer(cls, method))


@cache
def _replaces(cls: Any, name: str) -> bool:
    return any(name in vars(base) and is_built_in(base) for base in cls.__mro__[1:])


def overrides(instance: object, name: str) -> bool:
    """Whether anyone, the library too, has replaced a default method or property."""
    if name in vars(instance):
        return True
    for cls in type(instance).__mro__:
        if name in cls.__dict__:
            break
    return not is_built_in(cls) or _replaces(cls, name)
