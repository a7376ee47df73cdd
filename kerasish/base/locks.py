"""A lock that objects can hold on to."""

import os
import threading
import weakref
from typing import Self

_alive: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """Re-entrant. A copy or a pickle of it is a new one, and a forked process finds it free."""

    def __init__(self) -> None:
        self._renew()
        _alive.add(self)

    def _renew(self) -> None:
        lock = threading.RLock()
        self.acquire, self.release = lock.acquire, lock.release

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def __reduce__(self) -> tuple:
        return Lock, ()


def _free_those_of_other_threads() -> None:
    for lock in list(_alive):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_those_of_other_threads)
