"""Gives a kernel one core: for work that is too small to share out, or is shared out already."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch

from kerasish.backend.torch import private

T = TypeVar("T")
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _native(name: str, kind: type = ctypes.PyDLL) -> Any:
    """From the OpenMP or the MKL that torch has loaded. A `CDLL`'s lets other threads run."""
    return getattr(kind(private.library_file), name, None) if private.library_file else None


class on_one_core:
    """For this thread alone, whereas `torch.set_num_threads` would reach new ones too."""

    def __init__(self, wanted: bool = True) -> None:
        self.threads = torch.get_num_threads() if wanted else 1

    def __enter__(self) -> None:
        self.set_openmp = self.threads > 1 and _native("omp_set_num_threads")
        self.set_mkl = self.threads > 1 and _native("MKL_Set_Num_Threads_Local")
        if self.set_openmp:
            self.set_openmp(1)
        if self.set_mkl:
            self.mkl_threads = self.set_mkl(1)

    def __exit__(self, *error: object) -> None:
        if self.set_mkl:
            self.set_mkl(self.mkl_threads)
        if self.set_openmp:
            self.set_openmp(self.threads)


def has_team() -> bool:
    return bool(_native("GOMP_parallel", ctypes.CDLL) and _native("omp_set_num_threads"))


def side_by_side(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Runs them on torch's own threads, since those spin when idle and would starve any others.

    A task sees none of the caller's modes.
    """
    queue, results = enumerate(tasks), dict[int, T]()
    errors: list[BaseException] = []

    def work(_: object) -> None:
        try:
            # oneDNN would plan for all cores, get one, and leave the others' shares undone.
            with on_one_core():
                for place, task in queue:
                    results[place] = task()
        except BaseException as error:
            errors.append(error)

    _native("GOMP_parallel", ctypes.CDLL)(_Task(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(tasks))]
