"""Sends a run's events to the callbacks that listen for them."""

import math
from collections.abc import Callable
from typing import Any

from kerasish.base import hooks, nest, printing, ranks
from kerasish.base.errors import NonFiniteError
from kerasish.base.types import Config, Logs
from kerasish.callbacks.callback import HOOKS, Callback
from kerasish.callbacks.foreign import Foreign
from kerasish.callbacks.progbar_logger import ProgbarLogger
from kerasish.callbacks.terminate_on_nan import TerminatedError, TerminateOnNaN
from kerasish.callbacks.turns import Turns

_OLDER_NAMES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}


def _overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)


def _members(callback: Any) -> list[Any]:
    """A `CallbackList` stands for the callbacks in it."""
    if not hasattr(callback, "_kerasish_members") or isinstance(callback, type):
        return [callback]
    return [inner for one in callback._kerasish_members() for inner in _members(one)]


def members(callbacks: Any) -> list[Any]:
    given = [] if callbacks is None else nest.flatten(callbacks)
    return [c for one in given for c in _members(one)]


class Dispatcher:
    """`is_joint` if all processes of a run make it together, as in `fit` and `evaluate`."""

    def __init__(self, callbacks: Any, model: Any, params: Config, is_joint: bool = True) -> None:
        given = members(callbacks)
        self.callbacks: list[Callback] = [
            c if isinstance(c, Callback) else Foreign(c) for c in given
        ]
        for callback in self.callbacks:
            hooks.check(callback)
            callback.set_params(params)
            callback.set_model(model)
        self.turns = None
        if is_joint and ranks.together():
            self.turns = Turns({hook: self._listening(hook) for hook in HOOKS})

    def announce_validation(self, validates: bool) -> None:
        for callback in self.callbacks:
            callback._kerasish_run_validates = validates

    def own_verbosity(self, verbose: int) -> int:
        """For the progress that the loop prints itself."""
        return 0 if any(isinstance(c, ProgbarLogger) for c in self.callbacks) else verbose

    def end_for(self, error: NonFiniteError, epoch: int, last_logs: Logs) -> None:
        """Raises, unless a `TerminateOnNaN` asks for a quiet stop. No checkpoint is saved then."""
        if not (asking := [c for c in self.callbacks if isinstance(c, TerminateOnNaN)]):
            raise error
        if all(callback.raise_error for callback in asking):
            raise TerminatedError(*error.args).with_traceback(error.__traceback__) from None
        printing.say(f"Training stopped. {error}")
        logs = dict.fromkeys(["loss", *last_logs], math.nan)
        for callback in self.callbacks:
            if callback._kerasish_logs_nan:
                callback.on_epoch_end(epoch, logs)

    def _listening(self, hook: str) -> list[Callback]:
        names = {hook, _OLDER_NAMES.get(hook, hook)}
        return [c for c in self.callbacks if any(_overrides(c, name) for name in names)]

    def listeners(self, hook: str) -> list[Callable[..., None]]:
        """Empty if nobody listens, so that a loop can skip working out the logs."""
        turns = self.turns
        return [
            turns.listener(hook, c) if turns else getattr(c, hook) for c in self._listening(hook)
        ]

    def send(self, hook: str, *args: Any) -> None:
        if self.turns and hook in HOOKS:
            return self.turns.send(hook, self.callbacks, *args)
        for callback in self.callbacks:
            getattr(callback, hook)(*args)
