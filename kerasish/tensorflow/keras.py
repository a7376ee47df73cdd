"""`tf.keras`: kerasish's own namespaces, under the version of Keras that it follows."""

from typing import Any

import kerasish

__version__ = "3.16.0"
__all__ = kerasish.__all__
__path__: list[str] = []  # So that `imports.Finder` is asked for the modules inside it.


def version() -> str:
    return __version__


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module 'keras' has no attribute {name!r}")
    return getattr(kerasish, name)


def __dir__() -> list[str]:
    return dir(kerasish)
