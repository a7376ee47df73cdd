"""The threads that kernels share their work among."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

from kerasish.backend.torch import private
from kerasish.backend.torch.devices import current_device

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


def release_cores() -> None:
    if pause := _function("omp_pause_resource_all"):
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
