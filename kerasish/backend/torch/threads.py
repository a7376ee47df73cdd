"""Keeps kernels on the calling thread, for work that is too small to share out."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

from kerasish.backend.torch import private

Setter = Callable[[int], int]


@cache
def _setters() -> tuple[Setter | None, Setter | None]:
    """OpenMP's and MKL's hold for this thread alone, whereas torch's would reach new ones too."""
    library = private.library_file and ctypes.PyDLL(private.library_file)
    return getattr(library, "omp_set_num_threads", None), getattr(
        library, "MKL_Set_Num_Threads_Local", None
    )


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
