"""Writes that either replace a file whole or leave it as it was."""

import glob
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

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


def is_path(target: object) -> bool:
    return isinstance(target, str | bytes | os.PathLike)


def name_of(target: Any) -> str:
    """How messages name a path or a file object. Its suffix picks the format to write."""
    name = target if is_path(target) else getattr(target, "name", None)
    return os.fsdecode(name) if is_path(name) else f"<{type(target).__name__}>"  # type: ignore[arg-type]


def atomic_write(target: PathLike | BinaryIO) -> AbstractContextManager[BinaryIO]:
    """Yields an empty, unbuffered file. `target` gets its content only if the block succeeds."""
    return _replacing(target) if is_path(target) else _copying_to(target)  # type: ignore[arg-type]


@contextmanager
def _copying_to(target: BinaryIO) -> Iterator[BinaryIO]:
    # The target may be one that cannot seek or be read, such as a pipe.
    if not hasattr(target, "write") or isinstance(target, io.TextIOBase):
        raise TypeError(f"Got {target!r:.80}, expected a path or a file opened with 'wb'.")
    with tempfile.TemporaryFile(buffering=0) as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, target, 1 << 20)
    if hasattr(target, "flush"):
        target.flush()


@contextmanager
def _replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yields a temporary file beside `path`, then syncs it and renames it to `path`."""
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
