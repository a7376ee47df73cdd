"""Random bits on the host, for the backends that compute there."""

import math

import numpy as np


def generator(seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def kept_units(shape: tuple[int, ...], rate: float, seed: int) -> np.ndarray:
    """False with probability `rate`. Cuts raw words into pieces, which beats drawing floats."""
    # With 16 bits the rate is off by at most 2**-17, which only matters for an extreme one.
    piece = np.dtype("uint16" if 0.005 < rate < 0.995 else "uint32")
    count, levels = math.prod(shape), 256**piece.itemsize
    words = np.random.SFC64(seed).random_raw(count * piece.itemsize // 8 + 1)
    return (words.view(piece)[:count] >= min(round(rate * levels), levels - 1)).reshape(shape)
