"""Who holds which rows and weights."""

from collections.abc import Callable

from kerasish.base.types import Logs
from kerasish.data.adapters import DataAdapter
from kerasish.training import termination
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable
from kerasish.training.step import Method, Step


class Strategy:
    """One process has them all. `distribution/` has the strategies for several."""

    needs_eager_steps = False
    has_all_weights = True  # Whether this process could run a step alone.

    def around(self, executor: Executor) -> Run:
        """What runs a whole batch, by way of `executor`, and gives the logs for all its rows."""
        return executor.run

    def divide(self, adapter: DataAdapter, method: Method) -> None:
        """Before the adapter is read. It may be told to give only this process's rows."""

    def doubt_data(self) -> None:
        """A user's code may have changed the sources, so `divide` has to look at them again."""

    def begin_pass(self, model: Trainable) -> None:
        """Before an epoch, or any other run of steps that callbacks may have preceded."""

    def begin_steps(self, step: Step, is_observed: bool) -> None:
        """`is_observed` if something here may read the logs or set a flag after any step."""

    def end_steps(self) -> None:
        """After a pass's last step. Then the metrics cover the rows of all processes."""

    def glance(self, read_logs: Callable[[], Logs]) -> Callable[[], Logs]:
        """For a progress bar, which one process draws when it likes: it gives recent logs."""
        return read_logs

    def stops(self, model: Trainable, flag: str, position: int) -> bool:
        """Whether this flag of `model`, such as "stop_training", is set anywhere."""
        return getattr(model, flag)

    def signal(self) -> int:
        """The most that any process had `termination.heard` by the last `stops`."""
        return termination.heard()
