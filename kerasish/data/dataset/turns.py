"""Keeps a pipeline's threads and the steps that they feed from fighting over the cores.

A parallel kernel lasts until its slowest thread is done, and the others spin meanwhile. So where
the step fills every core, and the making of a batch does too, the two are faster in turn than side
by side. This changes only when an element is made, never what it is.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from time import monotonic, process_time
from typing import Any
from weakref import WeakSet

from kerasish.backend.selection import kernels
from kerasish.base import fast_paths

_LEAST_WAIT = 0.004  # Seconds for a batch. Waking the kernels' threads is then a small part of it.
_BUSY = 0.7  # Of all cores. Threads that use less wait for files or for Python's lock.
_LONGEST_TURN = 1.0  # Seconds. Whoever holds a pass may never ask it for more.
_KEPT = 0.9  # Of what was measured before each batch.
_all: WeakSet["Turns"] = WeakSet()


def core_count() -> int:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(cores) or os.cpu_count() or 1


class Turns:
    def __init__(self) -> None:
        self._may_read, self._held_until = threading.Event(), 0.0
        self._may_read.set()

    def in_turn(self, task: Callable[[], Any]) -> Any:
        """For the pipeline's threads."""
        self._may_read.wait(self._held_until - monotonic())
        return task()

    def with_steps(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The time between two batches belongs to a step."""
        if not (fast_paths.enabled and 1 < (cores := core_count()) <= kernels.cores_taken()):
            yield from batches
            return
        _all.add(self)
        count = waited = worked = 0.0
        began = monotonic(), process_time()
        for batch in batches:
            count = count * _KEPT + 1
            waited = waited * _KEPT + monotonic() - began[0]
            worked = worked * _KEPT + process_time() - began[1]
            is_slow = waited >= count * _LEAST_WAIT
            if is_slow and worked >= waited * cores * _BUSY:
                self._held_until = monotonic() + _LONGEST_TURN
                self._may_read.clear()
            try:
                yield batch
            finally:
                self._may_read.set()
            if is_slow:  # Whoever makes the next batch may need them.
                kernels.release_cores()
            began = monotonic(), process_time()


def let_all_read() -> None:
    for turns in list(_all):
        turns._may_read.set()
