"""A learning rate that is set on an optimizer which takes no steps changes nothing."""

from collections.abc import Sequence

from kerasish.base.errors import describe
from kerasish.callbacks import Callback
from kerasish.optimizers import Optimizer
from kerasish.training.protocol import Trainable


def _steps_and_rate(optimizer: Optimizer) -> tuple[int, float]:
    return optimizer._calls.number, optimizer._rate.number


class IdleOptimizer:
    """Looks at `model.optimizer` as `fit` begins, and after each epoch until it takes a step."""

    def __init__(self, model: Trainable, callbacks: Sequence[Callback]) -> None:
        self.model, self.optimizer = model, model.optimizer
        self.setters = [c for c in callbacks if c._kerasish_sets_rate]
        is_ours = isinstance(self.optimizer, Optimizer)
        self.first = _steps_and_rate(self.optimizer) if is_ours else None

    def check(self) -> None:
        if self.first is None or self.model.optimizer is not self.optimizer:
            return
        steps, rate = _steps_and_rate(self.optimizer)
        if steps != self.first[0]:
            self.first = None
        elif self.setters or rate != self.first[1]:
            who = type(self.setters[0]).__name__ if self.setters else "A callback"
            raise ValueError(
                f"{who} sets the learning rate of model.optimizer, {describe(self.optimizer)}, "
                "but that has taken no step in a whole epoch. Give compile the optimizer that "
                "train_step uses, give each optimizer a LearningRateSchedule, or set their rates "
                "in a callback of your own. The model keeps this epoch's training."
            )
