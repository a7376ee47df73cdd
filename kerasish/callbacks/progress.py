"""What a run prints: a bar for someone who is watching, and a line an epoch for a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kerasish.base import checks, notebook, printing
from kerasish.base.context import context
from kerasish.base.types import Logs
from kerasish.callbacks.notebook_views import Bar, Board

_REDRAW_SECONDS = 0.1


def is_watched() -> bool:
    is_seen = "ipykernel" in sys.modules or getattr(sys.stdout, "isatty", lambda: False)()
    return is_seen and printing.is_interactive_logging_enabled()


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return np.array2string(np.ravel(value), precision=4, threshold=6, max_line_width=1000)
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4e}"


def describe_logs(logs: Logs) -> list[str]:
    return [f"{name}: {_number(value)}" for name, value in logs.items()]


def verbosity(owner: str, verbose: Any) -> int:
    if verbose is None or (checks.is_int(verbose) and verbose not in (0, 1)):
        return 2  # As in Keras, any other number gives lines without a bar.
    verbose = checks.choice(owner, "verbose", verbose, ("auto", 0, 1, 2))
    return 1 if verbose == "auto" else int(verbose)


@contextmanager
def one_display() -> Iterator[None]:
    """Around a `fit`. In a notebook, its epochs then share a bar and their curves."""
    board = Board() if notebook.is_showing() else None
    try:
        with context.setting(board=board):
            yield
    finally:
        if board:
            board.draw()


class Progress:
    """One pass over the batches.

    Args:
        verbose: 0 for nothing, 1 for a bar if it would be seen, and otherwise a line at the end.
        done: The steps that a resumed pass has behind it.
        epoch: Its number from 0, if the pass is an epoch of `fit`.
    """

    def __init__(
        self, verbose: int, title: str, steps: int | None, done: int = 0, epoch: int | None = None
    ) -> None:
        self.verbose, self.title, self.steps, self.epoch = verbose, title, steps, epoch
        self.started = self.drawn = time.perf_counter()
        self.done, self.bar = done, None
        self.view: Bar | None = None
        self.board: Board | None = None
        if verbose == 1 and notebook.is_showing():
            self.board = None if epoch is None else context.board
            self.view = self.board.bar if self.board else Bar()
        elif verbose == 1 and is_watched():
            from tqdm import tqdm

            layout = "{desc} {n_fmt}/{total_fmt} |{bar:20}| {elapsed}<{remaining}{postfix}"
            self.bar = tqdm(
                desc=title, total=steps, file=sys.stdout, bar_format=layout, leave=False,
                dynamic_ncols=True, mininterval=0, miniters=1, initial=done,
            )  # fmt: skip

    def _line(self, logs: Logs, steps: int | None) -> str:
        seconds = f"{time.perf_counter() - self.started:.1f}s"
        return " - ".join(
            [self.title, f"{self.done}/{steps or '?'}", seconds, *describe_logs(logs)]
        )

    def advance(self, logs: Callable[[], Logs]) -> None:
        """The logs are worked out only when the bar is drawn."""
        self.done += 1
        if self.bar is self.view is None or time.perf_counter() - self.drawn < _REDRAW_SECONDS:
            return
        if self.view is not None:
            self.view.set(self._line(logs(), self.steps), self.done, self.steps)
            self.view.draw()
        elif self.bar is not None:
            self.bar.set_postfix_str(", ".join(describe_logs(logs())), refresh=False)
            self.bar.update(self.done - self.bar.n)
        self.drawn = time.perf_counter()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def finish(self, logs: Logs) -> None:
        """The line that stays. Unlike the bar, it is not cut to the terminal's width."""
        self.close()
        if not self.verbose:
            return
        line = self._line(logs, steps := self.steps or self.done)
        if self.view is not None:
            self.view.set(line, self.done, steps)
        if self.board is not None and self.epoch is not None:
            self.board.add(self.epoch, line, logs)
        elif self.view is not None and self.view.is_shown:
            self.view.draw()
        else:
            printing.say(line)
