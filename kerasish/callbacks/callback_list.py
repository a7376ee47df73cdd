"""CallbackList."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import nest
from kerasish.base.types import Config, Logs
from kerasish.callbacks.backup_and_restore import BackupAndRestore
from kerasish.callbacks.callback import HOOKS, Callback
from kerasish.callbacks.dispatch import Dispatcher
from kerasish.callbacks.history import History
from kerasish.callbacks.progbar_logger import ProgbarLogger
from kerasish.tensors.convert import as_array


def _plain(logs: Logs | None) -> Logs:
    """As `fit` gives them: floats, not tensors that keep a whole step's history alive."""
    result: Logs = {}
    for name, value in (logs or {}).items():
        if isinstance(value, dict):
            result |= _plain(value)
        elif hasattr(value, "shape"):
            array = as_array(value)
            result[name] = array.copy() if array.ndim else array.item()
        else:
            result[name] = value
    return result


class CallbackList(Callback, built_in=True):
    """Several callbacks as one, for a hand-written loop. Each hook calls theirs, in order.

    Args:
        callbacks: A list of callbacks. `BackupAndRestore` works only in `fit`.
        add_history: Add a `History`, unless there is one. It is `model.history`.
        add_progbar: Add a `ProgbarLogger`, unless there is one.
        model: Each callback's `model`.
        params: Each callback's `params`, such as `epochs`, `steps` and `verbose`.

    >>> history = kerasish.callbacks.History()
    >>> events = kerasish.callbacks.CallbackList([history], epochs=1)
    >>> events.on_epoch_end(0, {"loss": 0.5})
    >>> history.history["loss"]
    [0.5]
    """

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks: list[Callback] = []
        self.params = params
        for callback in nest.flatten(callbacks or ()):
            self.append(callback)
        if add_progbar and not any(isinstance(callback, ProgbarLogger) for callback in self):
            self.callbacks.insert(0, ProgbarLogger())
        if add_history and not any(isinstance(callback, History) for callback in self):
            self.append(History())
        self.set_params(params)
        if model is not None:
            self.set_model(model)

    def __iter__(self) -> Iterator[Callback]:
        return iter(self.callbacks)

    def _kerasish_members(self) -> list[Callback]:
        return self.callbacks

    def append(self, callback: Callback) -> None:
        """Adds a callback after the others, but before any `History`."""
        model = getattr(callback, "model", None) if self.model is None else self.model
        params = self.params or getattr(callback, "params", None) or {}
        added = Dispatcher(callback, model, params, is_joint=False).callbacks
        histories = [c for c in self if isinstance(c, History)]  # Last, to see what others log.
        self.callbacks[:] = [*(c for c in self if c not in histories), *added, *histories]

    def set_params(self, params: Config) -> None:
        self.params = params
        for callback in self if params else ():
            callback.set_params(params)

    def set_model(self, model: Any) -> None:
        self.model = model
        for callback in self:
            callback.set_model(model)
            if isinstance(callback, History):
                model.history = callback

    def _send(self, hook: str, logs: Logs | None, *number: int) -> None:
        logs = _plain(logs)
        for callback in self:
            getattr(callback, hook)(*number, logs)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if any(isinstance(callback, BackupAndRestore) for callback in self):
            raise ValueError(
                "CallbackList: BackupAndRestore works only in fit. In a loop of your own, save and "
                "restore a kerasish.Checkpoint."
            )
        if self.model is not None:
            self.model.stop_training = False
        self._send("on_train_begin", logs)


def _forwarder(hook: str) -> Callable[..., None]:
    def of_batch(self: CallbackList, batch: int, logs: Logs | None = None) -> None:
        self._send(hook, logs, batch)

    def of_epoch(self: CallbackList, epoch: int, logs: Logs | None = None) -> None:
        self._send(hook, logs, epoch)

    def of_run(self: CallbackList, logs: Logs | None = None) -> None:
        self._send(hook, logs)

    forward: Any = of_batch if "batch" in hook else of_epoch if "epoch" in hook else of_run
    return functools.wraps(getattr(Callback, hook))(forward)


for _hook in HOOKS - vars(CallbackList).keys():
    setattr(CallbackList, _hook, _forwarder(_hook))
