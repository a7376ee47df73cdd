"""EarlyStopping."""

from typing import Any

import numpy as np

from kerasish.base import checks, printing
from kerasish.base.types import Config, Logs
from kerasish.callbacks.monitor import MonitorCallback
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import sharding


class EarlyStopping(MonitorCallback, built_in=True):
    """Ends `fit` once `monitor` has not improved for `patience` epochs.

    Args:
        patience: How many epochs in a row without improvement end the run. 0 acts as 1. Epochs that
            skip validation do not count towards a "val_" figure.
        verbose: 1 prints a line when it stops, and when it restores weights.
        baseline: An epoch resets the count only if it beats this too.
        restore_best_weights: Go back to the best epoch's weights, however training ends.
        start_from_epoch: How many epochs to ignore at first.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile(kerasish.optimizers.SGD(0.0), "mse")  # It cannot improve.
    >>> stop = kerasish.callbacks.EarlyStopping("loss", patience=2, restore_best_weights=True)
    >>> model.fit(x, x, epochs=100, verbose=0, callbacks=[stop]).epoch
    [0, 1, 2]
    """

    backed_up = ("best", "wait", "stopped_epoch", "best_epoch", "best_weights")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = checks.number(self, "patience", patience)
        self.verbose, self.baseline, self.start_from_epoch = verbose, baseline, start_from_epoch
        self.restore_best_weights = restore_best_weights
        self._forget()

    def _forget(self) -> None:
        self.best, self.wait, self.stopped_epoch, self.best_epoch = None, 0, 0, 0
        self.best_weights: list[Any] | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._forget()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        value = self.get_monitor_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._is_improvement(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self._kept()
            if self._is_improvement(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True
            if self.verbose:
                printing.say(
                    f"Epoch {epoch + 1}: {self.monitor} has stopped improving, so training ends."
                )

    def _kept(self) -> list[Any]:
        """Of a sharded weight, a sharded copy."""
        weights = self.model.weights
        if not sharding.any_in(weights):
            return self.model.get_weights()
        sharding.settle("the keeping of the best weights")
        self.best_weights = None  # So that the next check frees them.
        return [
            weight.like(weight.storage, "best") if weight.is_sharded else np.array(weight)
            for weight in weights
        ]

    def _restore(self, values: list[Any]) -> None:
        weights = self.model.weights
        if not sharding.any_in(weights):
            return self.model.set_weights(values)
        if [x.shape for x in values] != [weight.shape for weight in weights]:
            raise ValueError("EarlyStopping: the model has other weights than in its best epoch.")
        for weight, value in zip(weights, values, strict=True):
            # With no exchange, since a failure may have ended those.
            is_part = isinstance(value, sharding.Sharded)
            weight.overwrite(value.storage if is_part else as_tensor(value, weight.dtype))

    def load_state_dict(self, state: Config) -> None:
        """A backup's shards are read now, since the next backup replaces them."""
        super().load_state_dict(state)
        values = self.best_weights or []
        for i, value in enumerate(values):
            if hasattr(value, "give_to"):
                weight = self.model.weights[i]
                if weight.is_sharded:
                    value.give_to(kept := weight.like(weight.storage, "best"))
                values[i] = kept if weight.is_sharded else np.array(value)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.best_weights is not None and sharding.any_in(self.model.weights):
            sharding.settle("the restoring of the best weights")
        self._kerasish_on_train_abort()

    def _kerasish_on_train_abort(self) -> None:
        if self.best_weights is not None:
            self._restore(self.best_weights)
            if self.verbose:
                printing.say(f"Restored the weights of the best epoch, {self.best_epoch + 1}.")
