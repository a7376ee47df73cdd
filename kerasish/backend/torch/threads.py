"""The threads that kernels share their work among."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device

_FLAGS, _FORKED_WITHOUT_EXEC = 6, 0x40  # Linux's field after the program's name, and its bit.
_SOFT_PAUSE = 1  # It keeps OpenMP's settings.


@cache
def _function(name: str) -> Callable[[int], int] | None:
    """One of the libraries that torch has loaded."""
    return getattr(private.library_file and ctypes.PyDLL(private.library_file), name, None)


@cache
def _setters() -> tuple[Callable[[int], int] | None, ...]:
    """OpenMP's and MKL's hold for this thread alone, whereas torch's would reach new ones too."""
    return _function("omp_set_num_threads"), _function("MKL_Set_Num_Threads_Local")


def cores_taken() -> int:
    return torch.get_num_threads() if current_device().type == "cpu" else 0


@cache
def _may_be_a_fork(pid: int) -> bool:
    """Then OpenMP may count on threads that only the parent has, and would wait for them to end."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return True
    return bool(int(fields[_FLAGS]) & _FORKED_WITHOUT_EXEC)


def release_cores() -> None:
    if not _may_be_a_fork(os.getpid()) and (pause := _function("omp_pause_resource_all")):
        pause(_SOFT_PAUSE)


class on_one_core:
    def __enter__(self) -> None:
        self.threads = torch.get_num_threads()
        self.set_openmp, self.set_mkl = _setters() if self.threads > 1 else (None, None)
        if self.set_openmp:
            self.set_openmp(1)
        if self.set_mkl:
            self.mkl_threads = self.set_mkl(1)

    def __exit__(self, *error: object) -> None:
        if self.set_mkl:
            self.set_mkl(self.mkl_threads)
        if self.set_openmp:
            self.set_openmp(self.threads)
