"""Other packages' types, recognised without importing the packages."""

import sys


def is_a(x: object, module: str, *names: str) -> bool:
    """Whether `x` is of one of these classes. If their module is not loaded, nothing is."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(x, tuple(getattr(loaded, name, ()) for name in names))
