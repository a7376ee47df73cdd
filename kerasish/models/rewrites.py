"""Changes to a plan that keep its numbers and save time."""

from typing import Any

from kerasish import activations, ops
from kerasish.base.configurable import is_built_in
from kerasish.base.types import Tensor
from kerasish.graph.frame import current_frame
from kerasish.graph.plan import Plan, Step
from kerasish.layers.calling import checked_input
from kerasish.layers.convolution import Conv
from kerasish.layers.pooling import MaxPooling


class PoolBeforeRelu:
    """A convolution with ReLU, then max-pooling. ReLU commutes with a maximum, so it can go last,
    where there is less to do.

    The layers' attributes are read at each call, so later edits are followed.
    """

    def __init__(self, conv: Conv, pool: MaxPooling) -> None:
        self.conv, self.pool = conv, pool

    def __call__(self, x: Tensor) -> Tensor:
        conv, pool, frame = self.conv, self.pool, current_frame.get()
        watched = frame is None or frame.observer is not None or frame.masked
        regularized = conv.activity_regularizer or pool.activity_regularizer
        if (
            conv.activation is not activations.relu
            or watched
            or regularized
            or "call" in vars(conv)
        ):
            return pool(conv(x))
        return ops.relu(pool(conv._convolve(checked_input(conv, x))))

    def compute_output_spec(self, x: Any) -> Any:
        return self.pool.compute_output_spec(self.conv.compute_output_spec(x))


def _is_plain(operation: object, kind: type) -> bool:
    return isinstance(operation, kind) and is_built_in(type(operation))


def rewritten(plan: Plan) -> Plan:
    steps: list[Step] = []
    for step in plan.steps:
        last = steps[-1] if steps else None
        if (
            last is not None
            and last.single
            and step.single
            and _is_plain(last.operation, Conv)
            and _is_plain(step.operation, MaxPooling)
            and last.writes == step.reads
            and plan.uses[step.reads[0]] == 1
        ):
            last.operation, last.writes = (
                PoolBeforeRelu(last.operation, step.operation),
                step.writes,
            )
        else:
            steps.append(step)
    plan.steps = steps
    plan.schedule()
    return plan
