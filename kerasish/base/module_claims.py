"""Keeps threads from changing a torch module's mode under each other.

The mode is a flag on the module, so calls share a module only if they want the same. Threads are
served in order, and hold no claim while they wait.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kerasish.base.context import context

Modes = dict[int, tuple[bool, bool]]  # Whether training and whether frozen, by a module's id.
PATIENCE_SECONDS = 600

_changed = threading.Condition()
_held: dict[int, Modes] = {}  # By thread.
_wanted: dict[int, Modes] = {}  # Likewise, in the order of asking.


def _conflict(first: Modes, second: Modes) -> bool:
    return any(first[part] != second[part] for part in first.keys() & second.keys())


def _is_free(thread: int) -> bool:
    earlier = list(_wanted.values())[: list(_wanted).index(thread)]
    return not any(_conflict(_wanted[thread], other) for other in [*_held.values(), *earlier])


def _hold(thread: int, modes: Modes) -> None:
    """In place of what the thread holds now."""
    with _changed:
        old = _held.pop(thread, {})
        _changed.notify_all()
        if not modes.items() <= old.items():
            _wanted[thread] = modes
            try:
                if not _changed.wait_for(lambda: _is_free(thread), PATIENCE_SECONDS):
                    raise RuntimeError(
                        f"Waited {PATIENCE_SECONDS} s for a torch module that another thread is "
                        "using in another mode. If that thread's call waits for this one, pass "
                        "both the same `training`, or give this one a copy of the module."
                    )
            finally:
                del _wanted[thread]
                _changed.notify_all()
        if modes:
            _held[thread] = modes


@contextmanager
def _holding(thread: int, modes: Modes) -> Iterator[None]:
    outer = _held.get(thread, {})
    try:
        _hold(thread, modes)
        with context.setting(thread=thread):  # torch may go on with this call on another.
            yield
    finally:
        _hold(thread, outer)


def claiming(modes: Modes) -> AbstractContextManager[None]:
    thread = context.thread or threading.get_ident()
    outer = _held.get(thread, {})
    return nullcontext() if modes.items() <= outer.items() else _holding(thread, outer | modes)


def set_aside() -> AbstractContextManager[None]:
    """For a thread that has to wait for another."""
    thread = context.thread or threading.get_ident()
    return _holding(thread, {}) if thread in _held else nullcontext()


def _forget_other_threads() -> None:
    global _changed
    _changed = threading.Condition()
    _wanted.clear()
    for thread in _held.keys() - {threading.get_ident()}:
        del _held[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
