"""Seeds for augmentation, which draws from NumPy's global generator as users' functions do."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Inside, `np.random` starts from `seed`. Afterwards it goes on from where it was."""
    if seed is None:
        yield
        return
    with _lock:
        before = np.random.get_state()
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            np.random.set_state(before)
