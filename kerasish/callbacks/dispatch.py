"""Sends a run's events to the callbacks that listen for them."""

from collections.abc import Callable
from typing import Any

from kerasish.base import hooks, nest
from kerasish.base.types import Config
from kerasish.callbacks.callback import Callback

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
    def __init__(self, callbacks: Any, model: Any, params: Config) -> None:
        self.callbacks: list[Callback] = members(callbacks)
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                fix = f" Write {callback.__name__}()." if isinstance(callback, type) else ""
                raise TypeError(
                    f"Got {callback!r} in callbacks, expected a Callback instance.{fix}"
                )
            hooks.check(callback)
            callback.set_params(params)
            callback.set_model(model)

    def announce_validation(self, validates: bool) -> None:
        for callback in self.callbacks:
            callback._kerasish_run_validates = validates

    def listeners(self, hook: str) -> list[Callable[..., None]]:
        """Empty if nobody listens, so that a loop can skip working out the logs."""
        names = {hook, _OLDER_NAMES.get(hook, hook)}
        return [getattr(c, hook) for c in self.callbacks if any(_overrides(c, n) for n in names)]

    def send(self, hook: str, *args: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*args)
