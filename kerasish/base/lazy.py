"""Names whose modules are imported when they are first asked for."""

import gc
import importlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from kerasish.base.naming import snake_case


@contextmanager
def without_collections() -> Iterator[None]:
    """A large import makes lasting objects, which Python would search for garbage many times."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This pair makes them old without a search.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def offer(namespace: str, homes: Mapping[str, str]) -> None:
    """`homes` has the names, split by spaces, that each of its submodules gives to `namespace`.

    A home that starts with a dot is a sibling instead. Editors need the imports too, under
    `TYPE_CHECKING`.
    """
    attributes = vars(sys.modules[namespace])
    home_of = {name: home for home, names in homes.items() for name in [home, *names.split()]}
    home_of = {name: home for name, home in home_of.items() if name.isidentifier()}
    otherwise = attributes.get("__getattr__")

    def find(name: str) -> object:
        if name in home_of:
            home = importlib.import_module(f".{home_of[name]}", namespace)
            return home if name in homes else getattr(home, name)
        if otherwise is None:
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        return otherwise(name)

    attributes.update(__getattr__=find, __dir__=lambda: sorted({*attributes, *home_of}))


def forwarding(module: str, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """For each name, a function that imports `module` and calls what it has of that name."""

    def call(name: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*args, **kwargs)

    return {name: partial(call, name) for name in names}


class Members(dict[str, Any]):
    """A family's table, in which each of `late` is registered when `namespace` is asked for it."""

    def __init__(self, members: Mapping[str, Any], namespace: str, late: Collection[str]) -> None:
        super().__init__(members)
        self.namespace = namespace
        self.late = {key: name for name in late for key in (name, snake_case(name))}

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.late

    def __missing__(self, name: str) -> Any:
        if name not in self.late:
            raise KeyError(name)
        return getattr(sys.modules[self.namespace], self.late[name])

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *self.late]))

    def items(self) -> Any:
        return [(name, self[name]) for name in self]

    def values(self) -> Any:
        return [self[name] for name in self]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401
