"""NumPy has no modules to cast for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def library_autocast(dtype: str | None) -> AbstractContextManager[Any]:
    return nullcontext()
