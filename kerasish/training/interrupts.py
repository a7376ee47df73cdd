"""Makes Ctrl-C wait for the end of a step, so that no update is left half done."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


class _Hold(threading.local):
    """`with hold:` puts off the first Ctrl-C until the block ends. A second does not wait."""

    depth = 0
    pending: Callable[[], Any] | None = None

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1
        if self.pending and not self.depth:
            pending, self.pending = self.pending, None
            pending()


hold = _Hold()


@contextmanager
def watching() -> Iterator[None]:
    """`hold` has its effect only inside this, and only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(before := signal.getsignal(signal.SIGINT)):
        yield
        return

    def on_signal(*arguments: Any) -> None:
        waits = hold.depth and not hold.pending
        hold.pending = partial(before, *arguments) if waits else None
        if not waits:
            before(*arguments)

    depth, hold.depth = hold.depth, 0  # A `fit` from `on_train_end` is not one long step.
    try:
        signal.signal(signal.SIGINT, on_signal)
        yield
    finally:
        hold.depth = depth
        if signal.getsignal(signal.SIGINT) is on_signal:  # A callback may have set its own.
            signal.signal(signal.SIGINT, before)
