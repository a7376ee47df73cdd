"""Cuts a traceback down to the user's own frames.

Each function through which users enter the library calls `filter_error` in an `except` that it
ends with a bare `raise`. That adds no frame, and costs nothing while no error occurs.
"""

import functools
import opcode
import os
import re
from types import TracebackType
from typing import Any, cast

from kerasish.base.types import Function

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_KERNELS_FOLDER = os.path.join(_PACKAGE_FOLDER, "backend", "")
_PLUMBING = {"concurrent", "contextlib", "functools", "h5py", "inspect", "numpy", "torch"}
_REFUSALS = RuntimeError, IndexError, ValueError, TypeError  # What kernels raise for bad operands.
_BAD_ARGUMENTS = r"\(\) (missing|takes|got) .*argument"  # Python blames the wrapper that calls.
_FRAMES_OF_A_FAULT = 3
_KEPT = "_kerasish_frames_kept"  # On an error: how many of its innermost frames stay.
_HINT = "To see kerasish's own frames, set KERASISH_FULL_TRACEBACKS=1."

_is_filtering = os.environ.get("KERASISH_FULL_TRACEBACKS", "0") in ("", "0")


def enable_traceback_filtering() -> None:
    """Errors show your own frames and not the library's, as by default.

    >>> config.enable_traceback_filtering()
    >>> config.is_traceback_filtering_enabled()
    True
    """
    global _is_filtering
    _is_filtering = True


def disable_traceback_filtering() -> None:
    """Errors show every frame and every chained error, as with `KERASISH_FULL_TRACEBACKS=1`.

    >>> config.disable_traceback_filtering()
    >>> config.is_traceback_filtering_enabled()
    False
    """
    global _is_filtering
    _is_filtering = False


def is_traceback_filtering_enabled() -> bool:
    """Whether the library's frames are taken out of tracebacks."""
    return _is_filtering


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_in(folder: str, entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(folder)


def _is_users(entry: TracebackType) -> bool:
    package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
    return not (_is_in(_PACKAGE_FOLDER, entry) or package in _PLUMBING)


def _is_raise(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == opcode.opmap["RAISE_VARARGS"]


def add_note(error: BaseException, note: str) -> None:
    """Adds it once, even to a frozen dataclass."""
    if note not in (notes := vars(error).setdefault("__notes__", [])):
        notes.append(note)


def _frames_to_report(error: BaseException, entries: list[TracebackType]) -> int:
    """How many of the innermost frames stay though they are not the user's: those of a fault."""
    start = max((i + 1 for i, entry in enumerate(entries) if _is_users(entry)), default=0)
    ours = [i for i in range(start, len(entries)) if _is_in(_PACKAGE_FOLDER, entries[i])]
    if not ours or _is_raise(last := entries[ours[-1]]):
        return 0
    add_note(error, _HINT)
    is_refusal = isinstance(error, _REFUSALS) and _is_in(_KERNELS_FOLDER, last)
    if is_refusal or (type(error) is TypeError and re.search(_BAD_ARGUMENTS, str(error))):
        return 0
    return len(entries) - ours[-_FRAMES_OF_A_FAULT:][0]


def _fold_cause(error: BaseException, entries: list[TracebackType]) -> None:
    """An error that the library turned into `error` prints as part of it, not before it."""
    cause = error.__cause__
    other = error.__context__ if cause is None else cause
    earlier = [] if other is None else _entries(other)
    if other is None or not any(_is_in(_PACKAGE_FOLDER, entry) for entry in earlier):
        return
    if not _is_in(_PACKAGE_FOLDER, earlier[0]):  # The user caught it, and so made the chain.
        if _KEPT not in vars(other):
            filter_error(other)
        return
    error.__suppress_context__ = True
    if cause is not None:
        vars(error)[_KEPT] = 0
        error.__context__, error.__cause__ = cause, None
        entries += filter(_is_users, earlier)
        if str(cause) not in str(error):
            add_note(error, f"From {type(cause).__name__}: {cause}")
        for note in getattr(cause, "__notes__", ()):
            add_note(error, note)


def filter_error(error: BaseException) -> None:
    """Leaves the user's frames, and the library's last few if one of its own lines failed."""
    if not _is_filtering:
        return
    entries = _entries(error)
    if _KEPT not in vars(error):
        vars(error)[_KEPT] = _frames_to_report(error, entries)
    _fold_cause(error, entries)
    last = len(entries) - vars(error)[_KEPT]
    kept = None
    for i, entry in reversed(list(enumerate(entries))):
        if _is_users(entry) or (i >= last and _is_in(_PACKAGE_FOLDER, entry)):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.with_traceback(kept)


def filtered(function: Function) -> Function:
    """For an entry that has no wrapper of its own, and is not called for every batch."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            filter_error(error)
            raise

    return cast(Function, run)
