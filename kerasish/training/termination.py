"""Makes SIGTERM wait for a backup. So do other signals that the script has a handler for.

The script's handler runs after the backup, so nothing that it sets or raises gets into it.
"""

import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

NOTHING, NOTICE, END = range(3)  # What has been heard: no signal, another signal, SIGTERM.
_NOTICES = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
]


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Ear:
    """Hears SIGTERM without `signal.signal`, which only the main thread may call.

    `faulthandler` may be called from any thread, and writes to a pipe when the signal comes.
    """

    def __init__(self) -> None:
        self.pipe: tuple[int, int] | None = None
        self.is_open = False
        self.handler: Any = None  # Python's, when it was opened.

    def open(self, passes_on: bool) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)
        if hasattr(faulthandler, "register") and self.handler != signal.SIG_IGN:
            self.pipe = self.pipe or os.pipe()
            for end in self.pipe:
                os.set_blocking(end, False)
            faulthandler.register(signal.SIGTERM, self.pipe[1], False, passes_on)
            self.is_open = True

    def close(self) -> None:
        """Closing puts back what was there at the opening, over any handler that was set since."""
        now = signal.getsignal(signal.SIGTERM)
        if self.is_open and (_is_main() or callable(now) == callable(self.handler)):
            faulthandler.unregister(signal.SIGTERM)
            self.is_open = False
            if _is_main() and now is not None:
                signal.signal(signal.SIGTERM, now)

    def has_heard(self) -> bool:
        """Since it was last asked."""
        try:
            return self.pipe is not None and bool(os.read(self.pipe[0], 1 << 20))
        except BlockingIOError:
            return False


class _Process:
    ear = _Ear()
    changed = threading.Condition()
    watchers: list[threading.Thread] = []  # One for each `fit` under way.
    waiting: dict[int, Any] = {}  # The signals that were put off, each with the script's handler.
    is_ending = False
    came_unwatched = False


class _Handler:
    def __init__(self, scripts: Any) -> None:
        self.scripts = scripts

    def __call__(self, number: int, frame: FrameType | None) -> None:
        is_second = number in _Process.waiting and number != signal.SIGTERM
        if threading.main_thread() in _Process.watchers and not is_second:
            _Process.waiting.setdefault(number, self.scripts)
            if number == signal.SIGTERM:
                _Process.is_ending = True
                # A cluster ends a DataLoader's workers too, and torch would raise in mid-step.
                if hasattr(signal, "SIGCHLD"):
                    _put_before(signal.SIGCHLD, _Muted)
        elif callable(self.scripts):
            self.scripts(number, frame)
        elif signal.getsignal(number) is self:  # The script has put it back after `fit`.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


class _Muted(_Handler):
    def __call__(self, number: int, frame: FrameType | None) -> None: ...


def _put_before(number: int, kind: type[_Handler] = _Handler) -> None:
    scripts = signal.getsignal(number)
    if number == signal.SIGTERM:
        is_wanted = scripts not in (signal.SIG_IGN, None)
    else:
        is_wanted = callable(scripts) and scripts is not signal.default_int_handler
    if is_wanted and not isinstance(scripts, _Handler):
        signal.signal(number, kind(scripts))


def _step_aside() -> None:
    for number in signal.SIGTERM, *_NOTICES, getattr(signal, "SIGCHLD", signal.SIGTERM):
        ours: Any = signal.getsignal(number)
        if isinstance(ours, _Handler):
            signal.signal(number, ours.scripts)


def stay_in_front() -> None:
    """After callbacks have run, since one may have set a handler. Ctrl-C has `interrupts`."""
    if _is_main():
        for number in signal.SIGTERM, *_NOTICES[1:]:
            _put_before(number)


def heard() -> int:
    if not _is_main():
        _Process.is_ending = _Process.ear.has_heard() or _Process.is_ending
        return END if _Process.is_ending else NOTHING
    return END if _Process.is_ending else NOTICE if _Process.waiting else NOTHING


def came_after_fit() -> bool:
    """Whether SIGTERM went straight to the script's handler, which may exit with status 0."""
    _Process.came_unwatched |= _Process.ear.has_heard()
    return _Process.came_unwatched


def deliver(level: int) -> None:
    """Once the backup is written. With `END`, the script's handler waits for the end of `fit`."""
    if level == END:
        _Process.is_ending = True  # Another rank may be the one that has heard it.
        raise SystemExit(128 + signal.SIGTERM)
    for number in [*_Process.waiting] if _is_main() else ():
        if number != signal.SIGTERM:
            try:
                _Process.waiting[number](number, sys._getframe())
            finally:
                del _Process.waiting[number]


def _listen_as_needed() -> None:
    """Beside a `fit` on the main thread, Python's handler hears for all."""
    if threading.main_thread() not in _Process.watchers:
        if _Process.watchers:
            _Process.ear.open(passes_on=False)
        elif callable(signal.getsignal(signal.SIGTERM)):
            _Process.ear.open(passes_on=True)


@contextmanager
def watching() -> Iterator[None]:
    """Inside, ask `heard` wherever a backup can be made. Nothing that was put off is lost."""
    with _Process.changed:
        if not _Process.watchers:
            came_after_fit()
        _Process.watchers.append(threading.current_thread())
        if _is_main():
            _Process.ear.close()
            _put_before(signal.SIGINT)
            stay_in_front()
        _listen_as_needed()
    try:
        yield
    except Exception:
        if heard() == END:  # The exit would hide it.
            traceback.print_exc()
        raise
    finally:
        _leave()


def _leave() -> None:
    me, watchers = threading.current_thread(), _Process.watchers
    with _Process.changed:
        if _is_main() and _Process.is_ending:
            _Process.changed.wait_for(lambda: set(watchers) == {me})
        if me in watchers:  # Not so in a child that a callback has forked.
            watchers.remove(me)
        _Process.changed.notify_all()
        waiting = _Process.waiting if _is_main() and me not in watchers else {}
        if _is_main() and me not in watchers:
            _step_aside()
            _Process.waiting = {}
        if not watchers:
            _Process.ear.close()
        is_ending = _Process.is_ending = _Process.ear.has_heard() or _Process.is_ending
        if not watchers:
            _Process.is_ending = False
            if is_ending and not _is_main():  # Only the signal itself ends the other threads.
                for stream in sys.stdout, sys.stderr:
                    with suppress(Exception):
                        stream.flush()
                os.kill(os.getpid(), signal.SIGTERM)
        _listen_as_needed()
    for number, scripts in waiting.items():
        if callable(scripts):
            scripts(number, sys._getframe())
    if is_ending:
        raise SystemExit(128 + signal.SIGTERM)


def _leave_them_to_the_parent() -> None:
    """Else `terminate` would not end a worker."""
    if _Process.watchers or _Process.ear.pipe:
        _Process.ear.close()
        _step_aside()
    _Process.ear, _Process.changed = _Ear(), threading.Condition()
    _Process.watchers, _Process.waiting = [], {}
    _Process.is_ending = _Process.came_unwatched = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_them_to_the_parent)
