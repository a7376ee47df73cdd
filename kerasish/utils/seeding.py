"""One seed for every source of randomness."""

import random

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, seeds


def set_random_seed(seed: int) -> None:
    """Seeds kerasish, Python's `random`, NumPy's global generator and the backend's library."""
    seed = checks.integer("set_random_seed", "seed", seed, least=0)
    seeds.seed_global_stream(seed)
    seeds.fixed.seed, seeds.fixed.draws = seed, 0
    random.seed(seed)
    np.random.seed(seed % 2**32)
    kernels.seed_library(seed % 2**64)
