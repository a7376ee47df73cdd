"""Runs in which the processes divide the weights as well as the rows.

The variables see to most of it: `tracking/sharding.py`.
"""

from kerasish.backend.selection import kernels
from kerasish.base.errors import describe
from kerasish.base.types import Logs, Nest
from kerasish.distribution.choices import FullySharded, distribution
from kerasish.distribution.replicated import Replicated
from kerasish.tracking import sharding
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable


class Sharded(Replicated):
    has_all_weights, checks_each_step = False, True
    reduces_in_backward = False  # The few whole weights wait, so that one exchange runs at a time.

    def around(self, executor: Executor) -> Run:
        divided = super().around(executor)

        def run(batch: Nest, rows: int) -> Logs:
            with kernels.regathering():
                return divided(batch, rows)

        return run

    def begin_pass(self, model: Trainable) -> None:
        if isinstance(chosen := distribution(), FullySharded):
            for weight in model.weights:
                if sharding.suits(weight, chosen.min_size):
                    raise ValueError(
                        f"{describe(model)}: {weight.path!r} is whole on every process, since it "
                        "was made before set_distribution(FullySharded()), or by one process "
                        "alone. Set the distribution first, then make or load the model on all."
                    )
        sharding.settle("a pass over the data")  # It frees the parts of dropped models.
        super().begin_pass(model)
