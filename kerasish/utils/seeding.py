"""One seed for every source of randomness."""

from kerasish.base import checks
from kerasish.tensors import rng


def set_random_seed(seed: int) -> None:
    """Seeds kerasish, Python's `random`, NumPy's global generator and the backend's library."""
    rng.set_random_seed(checks.integer("set_random_seed", "seed", seed, least=0))
