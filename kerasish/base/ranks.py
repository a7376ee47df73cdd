"""Which of a run's processes this is, by the variables that `torchrun` or `srun` sets."""

import os
import re
from contextlib import AbstractContextManager
from contextvars import ContextVar

from kerasish.base.contexts import setting


def _number(name: str, default: int, least: int = 0) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{name}: got {text!r}, expected an int of {least} or more.")
    return int(text)


def _place() -> tuple[int, int]:
    """The rank and the count. torchrun's come first, since `srun` may start it."""
    # A batch script has SLURM_NTASKS too, but only what `srun` starts has a step's count.
    rank, count = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
    if "RANK" in os.environ:
        rank, count = "RANK", "WORLD_SIZE"
    elif "SLURM_PTY_PORT" in os.environ or os.environ.get("WORLD_SIZE") == "1":
        return 0, 1  # `srun --pty` gives a shell to one task alone.
    if not os.environ.get(count) or (total := _number(count, 1, least=1)) == 1:
        return 0, 1
    if (own := _number(rank, 0)) >= total:
        raise ValueError(f"{rank}: got {own}, expected less than {count}, which is {total}.")
    return own, total


_RANK, _COUNT = _place()
_alone: ContextVar[bool] = ContextVar("alone", default=False)


def rank() -> int:
    """This process's number, from 0."""
    return _RANK


def count() -> int:
    """The number of processes that `torchrun` or `srun` started, or 1 without them."""
    return _COUNT


def local_rank() -> int:
    """This process's number among those on its machine."""
    return _number("LOCAL_RANK", _number("SLURM_LOCALID", 0)) if _COUNT > 1 else 0


def meeting_place() -> dict[str, str]:
    """MASTER_ADDR and MASTER_PORT. SLURM's step meets on its first node, at a port of its own."""
    found = {}
    if nodes := os.environ.get("SLURM_STEP_NODELIST"):  # As "gpu[03-05,09],big1".
        step = _number("SLURM_JOB_ID", 0) * 101 + _number("SLURM_STEP_ID", 0)
        found["MASTER_ADDR"] = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]
        found["MASTER_PORT"] = str(20000 + step % 12000)  # Below those that Linux hands out.
    place = {k: os.environ.get(k) or found.get(k, "") for k in ("MASTER_ADDR", "MASTER_PORT")}
    if not all(place.values()):
        raise ValueError(
            f"This is rank {_RANK} of {_COUNT} processes, but it cannot find the others. Set "
            "MASTER_ADDR and MASTER_PORT to rank 0's machine and a free port there."
        )
    return place


def together() -> bool:
    """Whether other processes are expected to be doing the same as this one."""
    return _COUNT > 1 and not _alone.get()


def is_first() -> bool:
    """Whether printing and writing fall to this process."""
    return not _RANK or _alone.get()


def alone() -> AbstractContextManager[None]:
    """Inside, this process trains, evaluates, prints and writes as if it were the only one."""
    return setting(_alone, True)
