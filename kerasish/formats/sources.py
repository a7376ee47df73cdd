"""Opens what is to be loaded, and says what it is when it is the wrong thing."""

import errno
import io
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from kerasish.base import paths
from kerasish.base.atomic import is_path, name_of
from kerasish.base.errors import FileError

_HDF5 = b"\x89HDF\r\n\x1a\n"
# By how a file starts, in lower case and without blanks.
_LOOKS = {
    (b"pk",): "it is a zip archive, but not a .keras file. Unzip it, and load the model inside",
    (b"version https://git-lfs",): "it is a Git LFS pointer. Run `git lfs pull`",
    (b"<",): "it is a web page (HTML). Download the file itself",
    (b"{", b"["): "it is JSON. If it is an architecture, pass its text to model_from_json",
    (b"\x1f\x8b", b"bzh", b"\xfd7zxz", b"7z\xbc"): "it is compressed. Unpack it first",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "it is a pickle, which is never loaded",
    (b"\x93numpy",): "it is a NumPy array. Read it with np.load",
}
_DAMAGE = (
    OSError, RuntimeError, LookupError, ValueError, TypeError, ArithmeticError, EOFError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_WILD_OFFSET = errno.EINVAL, errno.EOVERFLOW, errno.EFBIG
BEING_WRITTEN = "it is open for writing, as by h5py. Close it there, or wait until it is written"
SHARDED = "it is the index of sharded weights. Give load_weights its path, ending in .weights.json"


class DamageError(FileError):
    """The bytes that were read are not a sound file."""


class MissingError(FileError, FileNotFoundError):
    """Python raises the second for a file that is not there, and Keras a ValueError."""


def most_unpacked(file_size: int) -> int:
    """How many bytes a file of this size may come to in memory."""
    return max(256 << 20, 100 * file_size)


@contextmanager
def opened(source: Any) -> Iterator[BinaryIO]:
    """A path, a URL or a file object as a binary file that can seek. The last is left open."""
    if is_path(source):
        if not paths.is_url(source) and not os.path.lexists(paths.resolve(source)):
            raise MissingError(f"No such file or directory: {name_of(source)!r}")
        if paths.is_dir(source):
            raise IsADirectoryError(
                f"{name_of(source)!r} is a directory, but no unzipped .keras, which would hold "
                "config.json. Pass the file itself."
            )
        # Python's own errors are the clearest. The path may be a pipe's, which cannot seek.
        with paths.open_read(source) as file, opened(file) as stream:
            yield stream
    elif not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(f"Got {source!r:.80}, expected a path or a file opened with 'rb'.")
    elif getattr(source, "seekable", bool)():
        yield source
    else:
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(source, file, 1 << 20)
            yield file


def _read_at(stream: BinaryIO, offset: int, count: int) -> bytes:
    stream.seek(offset)
    return stream.read(count)


def kind_of(stream: BinaryIO) -> str | None:
    """By content: "hdf5", "zip" or None."""
    if _read_at(stream, 0, 2) == b"PK":
        return "zip"
    size = stream.seek(0, os.SEEK_END)
    offsets = (n for n in (0, *(512 << i for i in range(32))) if n < size)  # After a user block.
    return "hdf5" if any(_read_at(stream, n, len(_HDF5)) == _HDF5 for n in offsets) else None


def has_writer(stream: BinaryIO) -> bool:
    """Whether the file has the lock that HDF5 holds while it writes."""
    if sys.platform == "win32" or not is_path(getattr(stream, "name", None)):
        return False
    import fcntl

    try:
        if not os.path.samestat(os.fstat(stream.fileno()), os.stat(stream.name)):
            return False
        with open(stream.name, "rb") as file:  # The stream's own lock would be changed.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, AttributeError) as error:
        return isinstance(error, BlockingIOError)
    return False


def what_it_is(stream: BinaryIO) -> str:
    """For a file that is not what was expected: what it is, and what to do."""
    if has_writer(stream):
        return BEING_WRITTEN
    head = _read_at(stream, 0, 1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "it is empty. Save or download it again"
    if head.startswith(b"{") and b'"weight_map"' in head:
        return SHARDED
    if head[4:9] == b"\0\0\0\0{":
        return "it is a safetensors file. Make the model in code, and call load_weights"
    if head[4:8] == b"tfl3":
        return "it is a TensorFlow Lite model. Pass the Keras file that it was converted from"
    known = (look for starts, look in _LOOKS.items() if head.startswith(starts))
    return next(known, "its signature is missing or damaged. Use another copy of the file")


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except _DAMAGE as error:
        is_the_systems = getattr(error, "errno", None) not in (None, *_WILD_OFFSET)
        if is_the_systems or isinstance(error, ConnectionError | TimeoutError | PermissionError):
            error.add_note(f"This was while reading {name!r}. No weight was changed.")
            raise
        raise DamageError(
            f"{name!r} is truncated or damaged ({error}). No weight was changed. "
            "Use another copy of the file."
        ) from error


class Window(io.RawIOBase):
    """The part of a file from `start` on, as a file of its own. Writes may extend it."""

    def __init__(self, file: Any, start: int, size: int) -> None:
        self.file, self.start, self.size, self.position = file, start, size, 0

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: max(self.size - self.position, 0)]
        self.file.seek(self.start + self.position)
        done = 0
        while done < len(wanted) and (count := self.file.readinto(wanted[done:])):
            done += count
        self.position += done
        return done

    def write(self, data: Any) -> int:
        self.file.seek(self.start + self.position)
        count = self.file.write(data)
        self.position += count
        self.size = max(self.size, self.position)
        return count

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        self.file.truncate(self.start + self.size)
        return self.size
