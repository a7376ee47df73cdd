"""Tools for finding out why training goes wrong, or is slow. See `docs/debugging.md`."""

from kerasish.debugging.hooks import Hook
from kerasish.debugging.learning_rates import RateSweep, find_learning_rate
from kerasish.debugging.profiling import Profile

__all__ = ["Hook", "Profile", "RateSweep", "find_learning_rate"]
