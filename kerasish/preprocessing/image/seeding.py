"""Seeds for augmentation, which draws from NumPy's global generator as users' functions do."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kerasish.tensors import rng

_lock = threading.RLock()


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Inside, `np.random` starts from `seed`. Afterwards it goes on from where it was."""
    if seed is None:
        yield
        return
    with _lock, rng.seeded(seed, [rng.NUMPY]):
        yield
