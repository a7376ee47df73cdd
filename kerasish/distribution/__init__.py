"""The strategies for several processes."""

from kerasish.base import ranks
from kerasish.distribution.replicated import Replicated, joint
from kerasish.training.strategy import Strategy


def strategy() -> Strategy:
    """The one for a run that starts now. `torchrun` alone decides."""
    return Replicated() if ranks.together() else Strategy()
