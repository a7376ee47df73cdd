"""Random bits on the host, for the backends that compute there."""

import math
import threading
from functools import cached_property
from typing import Any

import numpy as np


def generator(seed: int) -> "np.random.Generator":  # Quoted, or it would import that.
    return np.random.Generator(np.random.SFC64(seed))


class _Words(threading.local):
    """A new generator for each mask would take as long as drawing a small one."""

    @cached_property
    def bits(self) -> Any:
        return np.random.SFC64(0)

    def draw(self, count: int, seed: int) -> np.ndarray:
        # SFC64's own way to start from one word: all three the same, and 12 results dropped.
        start: Any = {"bit_generator": "SFC64", "has_uint32": 0, "uinteger": 0}
        self.bits.state = start | {"state": {"state": (seed, seed, seed, 1)}}
        return self.bits.random_raw(count + 12)[12:]


_words = _Words()


def kept_units(shape: tuple[int, ...], rate: float, seed: int) -> np.ndarray:
    """False with probability `rate`. Cuts raw words into pieces, which beats drawing floats."""
    # With 16 bits the rate is off by at most 2**-17, which only matters for an extreme one.
    piece = np.dtype("uint16" if 0.005 < rate < 0.995 else "uint32")
    count, levels = math.prod(shape), 256**piece.itemsize
    words = _words.draw(count * piece.itemsize // 8 + 1, seed)
    return (words.view(piece)[:count] >= min(round(rate * levels), levels - 1)).reshape(shape)
