"""Recording a function as a graph."""

from typing import Protocol


class Traces(Protocol):
    """Part of `interface.Backend`."""
