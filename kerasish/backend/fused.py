"""Kernels for a whole recurrence or attention. A backend that has none returns None."""

from typing import Protocol


class Fused(Protocol):
    """Part of `interface.Backend`."""
