"""Who holds which rows and weights."""

from kerasish.training import termination
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable


class Strategy:
    """One process has them all. `distribution/` has the strategies for several."""

    needs_eager_steps = False

    def around(self, executor: Executor) -> Run:
        """What runs a whole batch, by way of `executor`, and gives the logs for all its rows."""
        return executor.run

    def begin_pass(self, model: Trainable) -> None:
        """Before an epoch, or any other run of steps that callbacks may have preceded."""

    def stops(self, model: Trainable, flag: str, position: int) -> bool:
        """Whether this flag of `model`, such as "stop_training", is set anywhere."""
        return getattr(model, flag)

    def signal(self) -> int:
        """The most that any process had `termination.heard` by the last `stops`."""
        return termination.heard()
