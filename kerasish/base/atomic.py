"""Writes that either replace a file whole or leave it as it was."""

import errno
import glob
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from kerasish.base import paths
from kerasish.base.paths import is_path
from kerasish.base.types import PathLike

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_SUFFIX = ".kerasish-tmp"
_ABANDONED_AFTER = 24 * 3600  # Seconds without a write, where no lock can tell.
_UNSUPPORTED = {
    errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES,
    errno.ENOLCK, errno.EROFS, errno.EBADF, errno.ENOTTY, 524,  # Linux's own ENOTSUPP, from NFS.
}  # fmt: skip


def name_of(target: Any) -> str:
    """How messages name a path or a file object. Its suffix picks the format to write."""
    name = target if is_path(target) else getattr(target, "name", None)
    return paths.shown(name) if is_path(name) else f"<{type(target).__name__}>"


def atomic_write(target: PathLike | BinaryIO) -> AbstractContextManager[BinaryIO]:
    """Yields an empty, unbuffered local file. `target` gets its content if the block succeeds.

    `target` may be a path, a URL, a pipe, a device or a file object.
    """
    if not is_path(target):
        return _copying_to(target)  # type: ignore[arg-type]
    path = paths.resolve(target)
    if paths.is_url(path):
        return _uploading(path)
    return _streaming(path) if is_stream(path) else _replacing(path)


def write_bytes(target: PathLike | BinaryIO, content: bytes) -> None:
    with atomic_write(target) as file:
        write_all(file, content)


def write_all(file: BinaryIO, content: bytes) -> None:
    """An unbuffered file may take only a part at a time."""
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]


def check_writable(path: PathLike) -> None:
    """Makes the folder of `path`, and raises now what a write to it would raise later."""
    if is_stream(path):
        return
    folder = paths.split(path)[0]
    with _naming(path):
        _refuse_if_protected(path)
        paths.make_dirs(folder)
        if paths.is_url(path):
            with tempfile.TemporaryDirectory() as scratch:
                (empty := Path(scratch, "empty")).touch()
                _upload(str(empty), probe := paths.join(folder, _temporary_name(path)))
            _discard(probe)
        else:
            real = os.path.realpath(paths.resolve(path))
            tempfile.TemporaryFile(dir=os.path.dirname(real)).close()


def sync(descriptor: int) -> None:
    """`os.fsync`, where the file system has it. A write that failed is raised either way."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED and error.errno is not None:
            raise
        os.close(os.dup(descriptor))  # A network's file system reports a full disk on closing.


def sync_folder(folder: PathLike) -> None:
    with suppress(OSError):  # Not every system can open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _naming(path: PathLike, outcome: str = "") -> Iterator[None]:
    """Puts the user's path into an error, in place of a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            if paths.is_url(path):
                error.add_note(f"This was while writing {paths.shown(path)!r}.")
            raise
        is_lost = error.errno == errno.ENOENT and not paths.is_dir(paths.split(path)[0] or ".")
        reason = "its folder does not exist" if is_lost else error.strerror
        message = f"Could not write {paths.shown(path)!r}: {reason}.{outcome}"
        raise OSError(error.errno, message) from error


def _refuse_if_protected(path: PathLike) -> None:
    if not paths.is_url(path):
        file, as_effective = paths.resolve(path), os.access in os.supports_effective_ids
        if os.path.isfile(file) and not os.access(file, os.W_OK, effective_ids=as_effective):
            raise PermissionError(errno.EACCES, "it is read-only")  # A rename would not ask.
    elif paths.resolve(path).startswith(("http://", "https://")):
        raise OSError(errno.EROFS, "a web address can only be read")
    elif paths.is_bucket(paths.file_system(path)[0]):
        return  # The right to write does not always include looking.
    if paths.is_dir(path):
        raise IsADirectoryError(errno.EISDIR, "it is a folder")


def _prefix(path: PathLike) -> str:
    return f".{paths.split(path)[1][:50]}."


def _temporary_name(path: PathLike) -> str:
    return f"{_prefix(path)}{os.urandom(6).hex()}{_SUFFIX}"


# --- File objects, pipes and devices.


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


def _descriptor(path: str) -> int | None:
    """The number of this process's open file that a path such as /dev/stdout stands for."""
    for _ in range(40):  # As many links as the system follows.
        folder, name = os.path.realpath(os.path.dirname(path)), os.path.basename(path)
        if name.isdecimal() and re.fullmatch(
            rf"/dev/fd|/proc/{os.getpid()}(/task/\d+)?/fd", folder
        ):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_stream(path: PathLike) -> bool:
    """Whether it is a pipe, a device or an open file's name, and so must never be replaced."""
    if paths.is_url(path):
        return False
    path = paths.resolve(path)
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def open_stream(path: PathLike) -> BinaryIO:
    """For a path that `is_stream`. What the shell has redirected it to is not emptied."""
    if (descriptor := _descriptor(paths.resolve(path))) is None:
        return open(paths.resolve(path), "wb")
    if descriptor in (1, 2) and (printed := (sys.stdout, sys.stderr)[descriptor - 1]):
        printed.flush()
    return open(os.dup(descriptor), "wb")


@contextmanager
def _streaming(path: str) -> Iterator[BinaryIO]:
    with _naming(path), open_stream(path) as stream, _copying_to(stream) as file:
        yield file


# --- URLs.


def _rename(system: "AbstractFileSystem", old: str, new: str) -> None:
    with suppress(FileExistsError):
        system.mv(old, new)
    if system.exists(old):  # Some refuse to replace a file, and WebHDFS does not even say so.
        system.mv(new, aside := f"{old}-replaced")
        try:
            system.mv(old, new)
        except BaseException:
            system.mv(aside, new)
            raise
        system.rm_file(aside)


def _discard(url: str) -> None:
    with suppress(Exception):  # The right to write does not always include deleting.
        paths.remove(url)


def _upload(source: str, url: str) -> None:
    from fsspec import AbstractFileSystem

    system, inner = paths.file_system(url)
    # The `mv` that a driver inherits would copy, and take "[1]" in a name for a pattern.
    can_rename = type(system).mv is not AbstractFileSystem.mv
    can_copy = getattr(system.cp_file, "__func__", None) is not AbstractFileSystem.cp_file
    if paths.is_bucket(system) or not (can_rename or can_copy):
        system.put_file(source, inner)
        return
    temporary = paths.join(paths.split(url)[0], _temporary_name(url))
    try:
        system.put_file(source, staged := paths.file_system(temporary)[1])
        try:
            _rename(system, staged, inner) if can_rename else system.cp_file(staged, inner)
        except NotImplementedError:
            system.put_file(source, inner)
    finally:
        _discard(temporary)


@contextmanager
def _uploading(url: str) -> Iterator[BinaryIO]:
    paths.file_system(url)  # A missing driver is said before the work.
    with tempfile.TemporaryDirectory(prefix="kerasish-") as scratch:
        with open(source := os.path.join(scratch, "upload"), "x+b", buffering=0) as file:
            yield file
        with _naming(url):
            _refuse_if_protected(url)
            paths.make_dirs(paths.split(url)[0])
            _upload(source, url)


# --- Local files.


def _lock(file: BinaryIO, alone: bool = False) -> None:
    """Marks a temporary file as in use until it is closed, or with `alone` raises if it is.

    The mark is a shared lock, which does not turn HDF5's readers away after the rename.
    """
    if sys.platform != "win32":  # Windows itself refuses to delete an open file.
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def _is_abandoned(leftover: Path) -> bool:
    status = leftover.stat()
    try:
        with open(leftover, "r+b") as file:  # NFS locks only what is open for writing.
            _lock(file, alone=True)
    except BlockingIOError:
        return False
    except OSError:
        return time.time() - status.st_mtime > _ABANDONED_AFTER
    return status.st_size > 0  # An empty one may be new, and not locked yet.


def _remove_abandoned(target: Path) -> None:
    """Deletes what killed writers left beside `target`."""
    for leftover in target.parent.glob(f"{glob.escape(_prefix(target))}*{_SUFFIX}"):
        with suppress(OSError):
            if _is_abandoned(leftover):
                leftover.unlink()


def _create(temporary: Path, target: Path) -> BinaryIO:
    """With the rights of the file that it will replace, so that a private one never is less so."""
    old = target.stat() if target.exists() else None
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    file = open(temporary, "x+b", 0, opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    with suppress(OSError):
        _lock(file)
    if old:
        with suppress(OSError, AttributeError):  # Windows has no chown.
            os.chown(temporary, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        with suppress(OSError):
            os.chmod(temporary, mode)
    return file


@contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """Yields a temporary file beside `path`, then syncs it and renames it to `path`."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / _temporary_name(target)
    try:
        with _naming(path, " Any earlier file is unchanged."):
            _refuse_if_protected(target)
            _remove_abandoned(target)
            with _create(temporary, target) as file:
                yield file
                sync(file.fileno())
                if sys.platform == "win32":
                    file.close()
                os.replace(temporary, target)
    finally:
        with suppress(OSError):
            temporary.unlink()
    sync_folder(target.parent)
