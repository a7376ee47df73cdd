"""Callbacks that set the learning rate."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from kerasish.base import checks, naming, printing, signatures
from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.monitor import MonitorCallback
from kerasish.optimizers.loss_scale import members
from kerasish.tracking.variable import Variable


def logged_rates(model: Any) -> dict[str, Any]:
    """By log key. Each optimizer of a `MultiOptimizer` has its own."""
    optimizers, counts = members(getattr(model, "optimizer", None)), Counter[str]()
    if len(optimizers) == 1:
        return {"learning_rate": getattr(optimizers[0], "learning_rate", None)}
    return {naming.numbered(f"learning_rate_{x.name}", counts): x.learning_rate for x in optimizers}


def _settable_rates(callback: Callback) -> dict[str, Variable]:
    rates = logged_rates(callback.model)
    if not all(isinstance(rate, Variable) for rate in rates.values()):
        raise TypeError(
            f"{type(callback).__name__} needs an optimizer whose learning_rate is a number, not a "
            "schedule. Use one or the other."
        )
    return rates


def _log_rates(callback: Callback, logs: Logs | None) -> None:
    if logs is not None:
        logs.update({key: float(rate) for key, rate in _settable_rates(callback).items()})


class LearningRateScheduler(Callback, built_in=True):
    """Sets the learning rate before each epoch, and logs it as "learning_rate".

    For a rate that changes at every step, give the optimizer a `LearningRateSchedule` instead.

    Args:
        schedule: A function of `(epoch, rate)` or of `(epoch)` that returns the new rate. Epochs
            count from 0.
        verbose: 1 prints each epoch's rate.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> halve = kerasish.callbacks.LearningRateScheduler(lambda epoch: 0.25 / 2**epoch)
    >>> model.fit(x, x, epochs=3, verbose=0, callbacks=[halve]).history["learning_rate"]
    [0.25, 0.125, 0.0625]
    """

    _kerasish_sets_rate = True

    def __init__(self, schedule: Callable[..., Any], verbose: int = 0) -> None:
        if not callable(schedule):
            raise checks.refuse(self, "schedule", schedule, "a function of (epoch, learning_rate)")
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        rates = _settable_rates(self).values()
        for optimizer, old in zip(members(self.model.optimizer), rates, strict=True):
            arguments: tuple = epoch, float(old)
            try:
                signatures.signature(self.schedule).bind(*arguments)
            except TypeError:
                arguments = (epoch,)
            rate = self.schedule(*arguments)
            if rate is None or callable(rate):
                raise checks.refuse(self, "a result of schedule", rate, "a number")
            optimizer.learning_rate = rate
            if self.verbose:
                printing.say(f"Epoch {epoch + 1}: the learning rate is {float(rate):.4g}.")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        _log_rates(self, logs)


class ReduceLROnPlateau(MonitorCallback, built_in=True):
    """Multiplies the rate by `factor` once `monitor` has not improved for `patience` epochs.

    Args:
        factor: What the rate is multiplied by: at least 0, and less than 1.
        patience: How many epochs in a row without improvement lead to a reduction.
        verbose: 1 prints a line at each reduction.
        cooldown: How many epochs after a reduction are not counted.
        min_lr: The rate goes no lower.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.zeros((4, 1))  # The loss stays 0.
    >>> model.compile(kerasish.optimizers.SGD(1.0), "mse")
    >>> lower = kerasish.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=2)
    >>> model.fit(x, x, epochs=6, verbose=0, callbacks=[lower]).history["learning_rate"]
    [1.0, 1.0, 1.0, 0.5, 0.5, 0.25]
    """

    backed_up = ("best", "wait", "cooldown_counter")
    _kerasish_sets_rate = True

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.factor = checks.fraction(self, "factor", factor)
        self.patience = checks.number(self, "patience", patience)
        self.verbose, self.cooldown, self.min_lr = verbose, cooldown, min_lr
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        _settable_rates(self)
        self.best, self.wait, self.cooldown_counter = None, 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        value = self.get_monitor_value(logs)
        _log_rates(self, logs)
        if value is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._is_improvement(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            # The rate is float32, so it may be a hair above the floor that it was set to.
            floor, is_due = self.min_lr * (1 + 1e-6), self.wait >= self.patience
            for rate in [x for x in _settable_rates(self).values() if is_due and float(x) > floor]:
                rate.assign(max(float(rate) * self.factor, self.min_lr))
                self.wait, self.cooldown_counter = 0, self.cooldown
                if self.verbose:
                    printing.say(
                        f"Epoch {epoch + 1}: the learning rate falls to {float(rate):.4g}."
                    )
