"""Which of a run's processes this is, by the variables that `torchrun` sets."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar

from kerasish.base.contexts import setting

_COUNT = int(os.environ.get("WORLD_SIZE") or 1) if "RANK" in os.environ else 1
_RANK = int(os.environ["RANK"]) if _COUNT > 1 else 0
_alone: ContextVar[bool] = ContextVar("alone", default=False)


def rank() -> int:
    """This process's number, from 0."""
    return _RANK


def count() -> int:
    """The number of processes that `torchrun` started, or 1 without it."""
    return _COUNT


def local_rank() -> int:
    """This process's number among those on its machine."""
    return int(os.environ.get("LOCAL_RANK") or 0) if _COUNT > 1 else 0


def together() -> bool:
    """Whether other processes are expected to be doing the same as this one."""
    return _COUNT > 1 and not _alone.get()


def is_first() -> bool:
    """Whether printing and writing fall to this process."""
    return not _RANK or _alone.get()


def alone() -> AbstractContextManager[None]:
    """Inside, this process trains, evaluates, prints and writes as if it were the only one."""
    return setting(_alone, True)
