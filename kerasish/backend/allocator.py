"""Stops glibc from returning a step's large buffers to the system, only to fault them in again."""

import os
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20  # The most that glibc accepts.
_MOST_KEPT_FREE = 512 << 20


@cache
def keep_freed_memory() -> None:
    """Changes the whole process, so it yields to `KERASISH_MALLOC_TUNING=0` and to glibc's own."""
    set_by_user = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if os.environ.get("KERASISH_MALLOC_TUNING") == "0" or set_by_user:
        return
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        import ctypes

        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_FREE)
