"""Writes that either replace a file whole or leave it as it was."""

import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kerasish.base.types import PathLike

_SUFFIX = ".kerasish-tmp"


def _lock(file: BinaryIO) -> None:
    """Marks a temporary file as in use until it is closed. Raises OSError if it already is."""
    if sys.platform != "win32":  # Windows itself refuses to delete an open file.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(target: Path, prefix: str) -> None:
    """Deletes what killed writers left beside `target`."""
    for leftover in target.parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with suppress(OSError):
            with open(leftover, "rb") as file:
                _lock(file)
            if leftover.stat().st_size:  # An empty one may be new, and not locked yet.
                leftover.unlink()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every system can open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yields an unbuffered temporary file beside `path`, then syncs it and renames it to `path`."""
    target = Path(os.path.realpath(path))
    prefix = f".{target.name[:50]}."
    temporary = target.with_name(f"{prefix}{os.urandom(6).hex()}{_SUFFIX}")
    try:
        _remove_abandoned(target, prefix)
        with open(temporary, "x+b", buffering=0) as file:
            with suppress(OSError):
                _lock(file)
            yield file
            os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            if sys.platform == "win32":
                file.close()
            os.replace(temporary, target)
    except OSError as error:
        if error.errno is None:
            raise
        reason = error.strerror if target.parent.is_dir() else "its folder does not exist"
        message = f"Could not write {os.fspath(path)!r}: {reason}. Any earlier file is unchanged."
        raise OSError(error.errno, message) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
    _sync_folder(target.parent)
