"""When glibc returns memory to the system: not between steps, but when a loop is saving it."""

import os
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20  # The most that glibc accepts.
_MOST_KEPT_FREE = 512 << 20
_FREED_BETWEEN_TRIMS = 32 << 20
_freed = 0


@cache
def _glibc() -> Any:
    if "CS_GNU_LIBC_VERSION" not in getattr(os, "confstr_names", ()):
        return None
    import ctypes

    return ctypes.CDLL(None)


@cache
def keep_freed_memory() -> None:
    """Changes the whole process, so it yields to `KERASISH_MALLOC_TUNING=0` and to glibc's own."""
    set_by_user = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if os.environ.get("KERASISH_MALLOC_TUNING") == "0" or set_by_user:
        return
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_FREE)


def give_back(freed: int) -> None:
    """Notes that bytes were freed to save memory, and now and then returns them to the system.

    A loop's history leaves small blocks between the large ones, so the heap cannot shrink by
    itself. Unlike a lower threshold, this costs nothing to the code that runs afterwards.
    """
    global _freed
    _freed += freed
    if _freed >= _FREED_BETWEEN_TRIMS and (libc := _glibc()):
        _freed = 0
        libc.malloc_trim(0)
