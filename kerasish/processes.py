"""For the parts of a script that should differ between the processes that `torchrun` starts."""

from kerasish.base.ranks import alone, count, rank
from kerasish.distribution.dividing import always_divide

__all__ = ["alone", "always_divide", "count", "rank"]
