"""Deletes files when the process ends, but only if it ends cleanly.

`atexit` also runs after an uncaught exception and after `sys.exit(1)`, and is not told which. A
program that ran to its last line is clean. The status of a `SystemExit` is known only to the C
library, once Python is gone, so there glibc hands it to a second process, which does the deleting.
Where nothing tells, the files stay.
"""

import atexit
import opcode
import os
import shlex
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from kerasish.base import paths


class _Program:
    doomed: Callable[[], list[str]] = list
    pid = 0
    outermost: FrameType | None = None  # Of the main thread.
    errors_before: tuple[object, object] = None, None
    thread_error: object = None


def _errors() -> tuple[object, object]:
    """The last uncaught ones. A notebook lives on after one."""
    return getattr(sys, "last_value", None), _Program.thread_error


def _note_errors_of_threads() -> None:
    report = threading.excepthook

    def note(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not SystemExit:
            _Program.thread_error = object()
        report(failure)

    threading.excepthook = note


def delete_at_clean_exit(doomed: Callable[[], list[str]]) -> None:
    """`doomed` is asked at the exit for files and folders. It replaces any given before."""
    if not _Program.pid:
        atexit.register(_at_exit)
        _note_errors_of_threads()
    main = threading.main_thread()
    frame = sys._current_frames().get(main.ident or 0) if main.is_alive() else None
    while frame and frame.f_back:
        frame = frame.f_back
    _Program.doomed, _Program.pid = doomed, os.getpid()
    _Program.outermost, _Program.errors_before = frame, _errors()


def remove(doomed: list[str]) -> None:
    """In order. A folder goes only if it is empty."""
    for path in doomed:
        with suppress(OSError):
            (paths.remove_if_empty if paths.is_dir(path) else paths.remove)(path)


def _has_returned(frame: FrameType | None) -> bool:
    """As opposed to having been left by an exception."""
    return frame is not None and opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith(
        "RETURN_"
    )


def _at_exit() -> None:
    is_calm = all(a is b for a, b in zip(_errors(), _Program.errors_before, strict=True))
    if _Program.pid == os.getpid() and is_calm and (doomed := _Program.doomed()):
        (remove if _has_returned(_Program.outermost) else _remove_if_status_is_zero)(doomed)


def _remove_if_status_is_zero(doomed: list[str]) -> None:
    import ctypes

    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "on_exit") or getattr(sys, "frozen", False):
        return
    program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as x; x._await_status()"
    libc.popen.restype = ctypes.c_void_p
    command = os.fsencode(shlex.join([sys.executable, "-c", program, *map(str, sys.path)]))
    if pipe := ctypes.c_void_p(libc.popen(command, b"w")):
        listed = b"".join(os.fsencode(path) + b"\0" for path in doomed)
        libc.fwrite(listed, ctypes.c_size_t(1), ctypes.c_size_t(len(listed)), pipe)
        libc.fputs(b"status ", pipe)
        # The last to be registered runs first: `fputc(status, pipe)`, then `pclose(pipe)` waits.
        libc["__cxa_atexit"](libc.pclose, pipe, None)
        libc.on_exit(libc.fputc, pipe)


def _await_status() -> None:
    """The second process."""
    told = sys.stdin.buffer.read()
    if told.endswith(b"\0status \0"):
        with suppress(ImportError, ValueError):  # A driver that only the script registered.
            remove([os.fsdecode(path) for path in told.split(b"\0")[:-2]])
