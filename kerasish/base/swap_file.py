"""Temporary files for values that wait for a backward pass.

The files have no name, so the system removes them however the process ends. All loops share one
until it is full, and it is closed when the last value in it is dropped.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from kerasish.base.errors import warn

_FULL = 256 << 20
_ON_DISK = "/var/tmp"
_lock = threading.RLock()
_current: Callable[[], "_File | None"] = lambda: None  # noqa: E731 - As a dead weak reference.


def _is_in_memory(folder: str) -> bool:
    with suppress(OSError):
        device = os.stat(folder).st_dev
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0] in ("tmpfs", "ramfs")
    return False


@cache
def _folder(default: str, is_chosen: bool) -> str:
    if not _is_in_memory(default):
        return default
    if not is_chosen and os.access(_ON_DISK, os.W_OK) and not _is_in_memory(_ON_DISK):
        return _ON_DISK
    warn(
        f"swap_memory writes to {default}, which is itself held in memory, so it saves none. "
        "Set TMPDIR to a folder on a disk, or use recompute=True."
    )
    return default


class _File:
    def __init__(self) -> None:
        default = tempfile.gettempdir()
        self.folder = _folder(default, default == os.environ.get("TMPDIR"))
        self.file = tempfile.TemporaryFile(buffering=0, prefix="kerasish-swap-", dir=self.folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.size, self.process = 0, os.getpid()

    def move(self, transfer: Callable[[memoryview], int | None], data: memoryview, at: int) -> None:
        with _lock:
            self.file.seek(at)
            while data:
                if not (count := transfer(data)):
                    raise OSError("The file that swap_memory wrote has been cut short.")
                data = data[count:]


def store(data: memoryview) -> Callable[[memoryview], None]:
    """Writes bytes out. The result reads them into a buffer, and holds their place."""
    global _current
    with _lock:
        file = _current()
        if file is None or file.size >= _FULL or file.process != os.getpid():
            file = _File()
            _current = weakref.ref(file)
        start = file.size
        try:
            file.move(file.file.write, data, start)
        except OSError as error:
            error.add_note(
                f"swap_memory could not write to {file.folder}. Set TMPDIR to a folder that has "
                "more room, or use recompute=True."
            )
            raise
        file.size += len(data)
    return lambda buffer: file.move(file.file.readinto, buffer, start)
