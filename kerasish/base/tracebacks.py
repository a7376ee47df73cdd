"""Takes the library's frames out of tracebacks, for those who ask."""

import os
from types import TracebackType

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_is_filtering = False


def enable_traceback_filtering() -> None:
    """An error from `fit`, `evaluate`, `predict` or a layer's call shows only others' frames."""
    global _is_filtering
    _is_filtering = True


def disable_traceback_filtering() -> None:
    """Errors show every frame, as by default."""
    global _is_filtering
    _is_filtering = False


def is_traceback_filtering_enabled() -> bool:
    """Whether the library's frames are taken out of tracebacks."""
    return _is_filtering


def _of_others(entry: TracebackType | None) -> TracebackType | None:
    entries, kept = [], None
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def filter_error(error: BaseException) -> None:
    """For the functions through which users enter the library, before they raise it again."""
    if _is_filtering:
        error.__traceback__ = _of_others(error.__traceback__)
