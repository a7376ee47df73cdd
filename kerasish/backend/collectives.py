"""Exchanges between the processes of one run."""

from typing import Protocol


class Collectives(Protocol):
    """Part of `interface.Backend`."""
