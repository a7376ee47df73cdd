"""EarlyStopping."""

from typing import Any

from kerasish.base import checks, printing
from kerasish.base.types import Logs
from kerasish.callbacks.monitor import MonitorCallback


class EarlyStopping(MonitorCallback, built_in=True):
    """Ends `fit` once `monitor` has not improved for `patience` epochs.

    Args:
        baseline: An epoch resets the count only if it beats this too.
        restore_best_weights: Go back to the best epoch's weights, however training ends.
        start_from_epoch: How many epochs to ignore at first.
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
                self.best_weights = self.model.get_weights()
            if self._is_improvement(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True
            if self.verbose:
                printing.say(
                    f"Epoch {epoch + 1}: {self.monitor} has stopped improving, so training ends."
                )

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._kerasish_on_train_abort()

    def _kerasish_on_train_abort(self) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            if self.verbose:
                printing.say(f"Restored the weights of the best epoch, {self.best_epoch + 1}.")
