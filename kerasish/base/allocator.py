"""When glibc returns memory to the system: not between steps, but after `fit` and in long loops."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20  # The most that glibc accepts.
_USUALLY_KEPT_FREE, _MOST_KEPT_FREE = 2 * _LARGEST_HEAP_BLOCK, 512 << 20
_FREED_BETWEEN_TRIMS = 32 << 20
_freed = 0
_keepers: list[int] = []  # One for each `fit` under way.


@cache
def _glibc() -> Any:
    if "CS_GNU_LIBC_VERSION" not in getattr(os, "confstr_names", ()):
        return None
    import ctypes

    return ctypes.CDLL(None)


@cache
def _tunable() -> Any:
    """It affects the whole process, so it yields to `KERASISH_MALLOC_TUNING=0` and to glibc's."""
    set_by_user = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if os.environ.get("KERASISH_MALLOC_TUNING") == "0" or set_by_user or not (libc := _glibc()):
        return None
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT_FREE)
    return libc


def use_heap_for_tensors() -> None:
    """Puts both thresholds where glibc moves them by itself once a large block has been freed."""
    _tunable()


def _resident() -> int:
    """Bytes of memory in use. Without /proc, it is 0."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as counts:
        return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """One step's memory serves the next. When the last such block ends, it all goes back."""
    if not (libc := _tunable()):
        yield
        return
    _keepers.append(before := _resident())
    libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_FREE)
    try:
        yield
    finally:
        _keepers.pop()
        if not _keepers:
            libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT_FREE)
        give_back(max(_resident() - before, 0))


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
