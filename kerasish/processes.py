"""For the parts of a script that should differ between the processes that `torchrun` starts."""

from kerasish.base.ranks import alone, count, rank

__all__ = ["alone", "count", "rank"]
