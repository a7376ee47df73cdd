"""Optional packages, imported when they are first needed."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says which of our extras provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which could not be imported. "
            f"Run: pip install 'kerasish[{extra}]'"
        ) from error
