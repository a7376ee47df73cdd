"""Lets a user's callback, on any process, find the files that earlier ones wrote on rank 0.

The processes meet before it runs. Between batches they do so only if another callback may have
written since they last met. They need not have the same callbacks.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kerasish.base.built_in import is_built_in
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.lambda_callback import LambdaCallback
from kerasish.callbacks.model_checkpoint import ModelCheckpoint
from kerasish.tensors import collective_checks


def _is_users(callback: Callback) -> bool:
    return isinstance(callback, LambdaCallback) or not is_built_in(type(callback))


def _name(callback: Callback, hook: str) -> str:
    """The same in each process that has it."""
    code = getattr(getattr(callback, hook), "__code__", None)
    where = code and f"{code.co_qualname} {code.co_firstlineno}"
    return f"{type(callback).__qualname__} {where}"


def _wrote_at_this_batch(callback: Callback) -> bool:
    if type(callback) is ModelCheckpoint:
        return callback._batches % int(callback.save_freq) == 0
    return _is_users(callback) or callback._kerasish_logs_steps


class Turns:
    """All processes make one together, from the callbacks that listen to each hook."""

    def __init__(self, listening: Mapping[str, Sequence[Callback]]) -> None:
        own = {hook: Counter(_name(c, hook) for c in some) for hook, some in listening.items()}
        has_users = any(_is_users(c) for some in listening.values() for c in some)
        notes = collective_checks.check("the setting up of callbacks", [own, has_users])
        heard, self.has_users = [x for x, _ in notes], any(x for _, x in notes)
        self.shared = {
            (hook, id(callback))
            for hook, some in listening.items()
            for callback in some
            if len({theirs[hook].get(_name(callback, hook)) for theirs in heard}) == 1
        }
        self.unequal = {hook for hook in own if any(x[hook] != heard[0][hook] for x in heard)}
        self.has_unseen_writers = any("batch" in hook for hook in self.unequal)
        self.writers: set[int] = set()  # Since the last meeting. 0 stands for any.

    def _meet(self, hook: str) -> None:
        collective_checks.check(f"the callbacks' {hook}")
        self.writers.clear()

    def send(self, hook: str, callbacks: Sequence[Callback], *args: Any) -> None:
        """For an event that is not a batch's."""
        # A callback that only some have can wait only where all come by.
        meet = partial(self._meet, hook) if hook in self.unequal else lambda: None
        meet()
        for callback in callbacks:
            is_shared = (hook, id(callback)) in self.shared
            if is_shared and _is_users(callback):
                self._meet(hook)
            getattr(callback, hook)(*args)
            if is_shared:
                meet()
        self.writers.add(0)

    def listener(self, hook: str, callback: Callback) -> Callable[..., None]:
        """For a batch's event."""
        listen = getattr(callback, hook)

        def in_turn(*args: Any) -> None:
            if _is_users(callback) and (self.has_unseen_writers or self.writers - {id(callback)}):
                self._meet(hook)
            listen(*args)
            if _wrote_at_this_batch(callback):
                self.writers.add(id(callback))

        return in_turn if (hook, id(callback)) in self.shared else listen
