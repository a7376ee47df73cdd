"""The record that `fit` returns."""

from collections.abc import Sequence
from typing import Any

from kerasish.base.types import Config, Logs
from kerasish.callbacks import curves
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.log_names import Curves


class History(Callback, built_in=True):
    """The record of a run, which `fit` returns and keeps as `model.history`.

    `history` maps each log key to its value at each epoch, and `epoch` lists the epochs.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> record = model.fit(x, x, epochs=3, validation_split=0.5, verbose=0)
    >>> list(record.history), record.epoch
    (['loss', 'val_loss'], [0, 1, 2])
    """

    backed_up = ("history", "epoch", "_epochs_of")
    _kerasish_logs_nan = True

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = Curves()
        self.epoch: list[int] = []
        self._epochs_of: dict[str, list[int]] = {}  # Not every epoch logs every key.

    def state_dict(self) -> Config:
        return super().state_dict() | {"history": dict(self.history)}

    def load_state_dict(self, state: Config) -> None:
        super().load_state_dict(state)
        self.history = Curves(self.history)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)

    def plot(self, metrics: str | Sequence[str] | None = None) -> Any:
        """A matplotlib figure of these curves, or of all, each beside its "val_" curve."""
        return curves.draw(self.history, self._epochs_of, metrics)
