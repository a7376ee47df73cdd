"""The underlying library's own modules and parameters."""

from typing import Protocol


class Modules(Protocol):
    """Part of `interface.Backend`."""
