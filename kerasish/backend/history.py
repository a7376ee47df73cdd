"""Gradients that users define, and where the values for a backward pass are kept."""

from typing import Protocol


class History(Protocol):
    """Part of `interface.Backend`."""
