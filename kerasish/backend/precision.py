"""Mixed precision for the library's own modules."""

from contextlib import AbstractContextManager
from typing import Any, Protocol


class Precision(Protocol):
    """Part of `interface.Backend`."""

    def library_autocast(self, dtype: str | None) -> AbstractContextManager[Any]:
        """Inside, the library's modules compute in `dtype` where that is safe. None ends that."""
