"""Makes Ctrl-C wait for the end of a step, so that no update is left half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Hold(threading.local):
    """`with hold:` puts off the first Ctrl-C until the block ends. A second does not wait."""

    depth = 0
    handler: Any = None  # The one that `watching` has replaced.
    pending: tuple | None = None

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1
        if self.pending and not self.depth:
            self.on_signal(*self.pending)

    def on_signal(self, *arguments: Any) -> None:
        self.pending = arguments if self.depth and not self.pending else None
        if not self.pending:
            self.handler(*arguments)


hold = _Hold()


@contextmanager
def watching() -> Iterator[None]:
    """`hold` has its effect only inside this, and only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    if hold.handler or not is_main or not callable(before := signal.getsignal(signal.SIGINT)):
        yield
        return
    try:
        hold.handler, hold.depth, hold.pending = before, 0, None
        signal.signal(signal.SIGINT, hold.on_signal)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) == hold.on_signal:  # A callback may have set its own.
            signal.signal(signal.SIGINT, before)
        hold.handler = None
