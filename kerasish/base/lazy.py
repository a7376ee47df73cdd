"""Names whose modules are imported when they are first asked for."""

import importlib
import sys
from collections.abc import Mapping


def offer(namespace: str, homes: Mapping[str, str]) -> None:
    """`homes` has the names, split by spaces, that each of its submodules gives to `namespace`.

    Editors need the imports too, under `TYPE_CHECKING`.
    """
    attributes = vars(sys.modules[namespace])
    home_of = {name: home for home, names in homes.items() for name in [home, *names.split()]}
    otherwise = attributes.get("__getattr__")

    def find(name: str) -> object:
        if name in home_of:
            home = importlib.import_module(f"{namespace}.{home_of[name]}")
            return home if name in homes else getattr(home, name)
        if otherwise is None:
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        return otherwise(name)

    attributes.update(__getattr__=find, __dir__=lambda: sorted({*attributes, *home_of}))
