"""Keeps kernels on the calling thread, for work that is too small to share out."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

from kerasish.backend.torch import private


@cache
def _thread_setter() -> Callable[[int], object] | None:
    """OpenMP's own holds for this thread alone, whereas torch's would reach new threads too."""
    library = private.library_file and ctypes.PyDLL(private.library_file)
    return getattr(library, "omp_set_num_threads", None)


class on_one_core:
    def __enter__(self) -> None:
        self.threads = torch.get_num_threads()
        self.setter = _thread_setter() if self.threads > 1 else None
        if self.setter:
            self.setter(1)

    def __exit__(self, *error: object) -> None:
        if self.setter:
            self.setter(self.threads)
