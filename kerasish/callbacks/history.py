"""The record that `fit` returns."""

from typing import Any

from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback


class History(Callback):
    """`history` maps each log key to its value at each epoch, and `epoch` lists the epochs."""

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch.append(epoch)
        for name, value in (logs or {}).items():
            self.history.setdefault(name, []).append(value)
