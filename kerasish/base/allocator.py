"""When glibc returns memory to the system: not between steps, but after `fit` and in long loops."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20  # The most that glibc accepts.
_USUALLY_KEPT_FREE, _MOST_KEPT_FREE = 2 * _LARGEST_HEAP_BLOCK, 512 << 20
_FREED_BETWEEN_TRIMS = 32 << 20
_PAUSE = 1.0  # Seconds. Calls of `fit` that follow each other more closely are taken as one loop.
_freed, _ended_at = 0, -math.inf
_timers: list[threading.Timer] = []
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
    """One step's memory serves the next. When the last such block ends, it all goes back.

    In a loop of such blocks it goes back at the first pause, or each would fault it in again.
    """
    global _ended_at, _freed
    if not (libc := _tunable()):
        yield
        return
    _cancel_trim()
    is_in_loop = time.monotonic() - _ended_at < _PAUSE
    _keepers.append(before := _resident())
    libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_FREE)
    has_failed = True
    try:
        yield
        has_failed = False
    finally:
        _keepers.pop()
        if not _keepers:
            libc.mallopt(_M_TRIM_THRESHOLD, _USUALLY_KEPT_FREE)
        _freed += max(_resident() - before, 0)
        if has_failed or not is_in_loop:
            give_back(0)
        elif _freed >= _FREED_BETWEEN_TRIMS:
            timer = threading.Timer(_PAUSE, give_back, [0])
            timer.name, timer.daemon = "kerasish-trim", True
            timer.start()
            _timers.append(timer)
        _ended_at = time.monotonic()


def _cancel_trim() -> None:
    """It waits for the thread, since `fit` may fork."""
    with suppress(IndexError):
        while timer := _timers.pop():
            timer.cancel()
            timer.join()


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
