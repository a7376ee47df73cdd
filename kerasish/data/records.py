"""Files that are read and written as a stream of lines or records, compressed or not."""

import codecs
import gzip
import io
import itertools
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

from kerasish.base import checks, crc32c, paths
from kerasish.base.errors import FileError
from kerasish.base.types import PathLike
from kerasish.data.dataset.elements import as_numpy, to_leaf

_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
_PIECE = 1 << 20
_LONGEST_LINE, _LONGEST_RECORD = 1 << 28, 1 << 31  # No protocol buffer is longer than the second.
_WIDE_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE


def compression_of(owner: str, compression_type: str | None) -> str:
    if (kind := compression_type or "") not in ("", *_WINDOW_BITS):
        raise checks.refuse(owner, "compression_type", kind, "None, 'GZIP' or 'ZLIB'")
    return kind


def open_file(path: PathLike, mode: str) -> IO[bytes]:
    """Unlike `paths.open_read`, it reads a URL's file only as far as it is asked to."""
    if not paths.is_url(path):
        return open(paths.resolve(path), mode)
    system, inner = paths.file_system(path)
    if mode == "rb" and system.protocol == "memory":  # Its readers share one position.
        return io.BytesIO(system.cat_file(inner))
    return system.open(inner, mode)


class _Inflated(io.RawIOBase):
    """What `gzip.open` is to GZIP, for ZLIB."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.state = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.state.eof:
            packed = self.state.unconsumed_tail or self.file.read(1 << 16)
            if data := self.state.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("it ends too early")
        return 0


@contextmanager
def reading(path: PathLike, compression: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(open_file(path, "rb"))
        if compression == "GZIP":
            file = gzip.GzipFile(fileobj=file)
        elif compression:
            file = io.BufferedReader(_Inflated(file))
        try:
            yield stack.enter_context(file)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise FileError(
                f"{paths.shown(path)!r} cannot be read as {compression} ({error}). Check "
                "compression_type, or replace the file."
            ) from error


def lines(path: PathLike, compression: str = "") -> Iterator[bytes]:
    """With their ends. A byte order mark is left out."""

    def refuse(problem: str) -> FileError:
        return FileError(f"{paths.shown(path)!r} {problem}")

    with reading(path, compression) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            if len(line) == _LONGEST_LINE:
                raise refuse(f"has over {_LONGEST_LINE:,} bytes in line {number}. Is it text?")
            if number == 1:
                if line.startswith(_WIDE_MARKS) or b"\0" in line[:2]:
                    raise refuse("is UTF-16, UTF-32 or not text. Save it as UTF-8.")
                if line.startswith(b"\x1f\x8b"):
                    raise refuse("is compressed. Pass compression_type='GZIP'.")
                if not line.endswith(b"\n") and b"\r" in line[:-1]:
                    raise refuse(
                        "has only '\\r' between its lines. Save it with '\\n' or '\\r\\n'."
                    )
                line = line.removeprefix(codecs.BOM_UTF8)
            yield line


def read_up_to(file: IO[bytes], count: int) -> bytes:
    """In pieces, since `read` allocates all that a file claims to hold."""
    pieces = []
    while count and (piece := file.read(min(count, _PIECE))):
        pieces.append(piece)
        count -= len(piece)
    return b"".join(pieces)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", crc32c.masked(data))


def tf_records(path: PathLike, compression: str = "") -> Iterator[bytes]:
    """Each is its length and its bytes, and each of those has a checksum."""

    def refuse(index: int, problem: str) -> FileError:
        fix = "Replace the file." if index else "Is it a TFRecord file, of this compression_type?"
        return FileError(f"{paths.shown(path)!r}: record {index} {problem}. {fix}")

    with reading(path, compression) as file:
        for index in itertools.count():
            if not (header := file.read(12)):
                return
            if header[8:] != _checksum(header[:8]):
                raise refuse(index, "is cut off" if len(header) < 12 else "has a damaged length")
            if (length := int.from_bytes(header[:8], "little")) >= _LONGEST_RECORD:
                raise refuse(index, f"has {length:,} bytes, and the limit is 2 GiB")
            record, checksum = read_up_to(file, length), file.read(4)
            if checksum != _checksum(record):
                raise refuse(index, "is cut off" if len(checksum) < 4 else "fails its checksum")
            yield record


@dataclass
class TFRecordOptions:
    """How `TFRecordWriter` compresses: None, "GZIP" or "ZLIB", at a level from 0 to 9."""

    compression_type: str | None = None
    compression_level: int | None = None


class TFRecordWriter:
    """Writes strings of bytes to a TFRecord file, which is whole once it is closed.

    Args:
        path: A path or URL. A file that is there is replaced.
        options: "GZIP", "ZLIB" or a `TFRecordOptions`.

    >>> with kerasish.data.TFRecordWriter("data.gz", "GZIP") as writer:
    ...     writer.write(b"first")
    >>> list(kerasish.data.TFRecordDataset("data.gz", "GZIP").as_numpy_iterator())
    [b'first']
    """

    _file: Any = None

    def __init__(self, path: PathLike, options: TFRecordOptions | str | None = None) -> None:
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        kind, level = compression_of("TFRecordWriter", options.compression_type), -1
        level = level if options.compression_level is None else options.compression_level
        self._packer = zlib.compressobj(level, wbits=_WINDOW_BITS[kind]) if kind else None
        self._file = open_file(path, "wb")

    def write(self, record: bytes | str) -> None:
        """Adds one record, such as `example.SerializeToString()`."""
        data = as_numpy(to_leaf(record))
        if not isinstance(data, bytes) or len(data) >= _LONGEST_RECORD:
            raise TypeError(
                f"TFRecordWriter.write: got {type(record).__name__}, expected bytes, under 2 GiB. "
                "Pass example.SerializeToString()."
            )
        if self._file is None:
            raise ValueError("TFRecordWriter.write: the writer is closed.")
        length = struct.pack("<Q", len(data))
        framed = b"".join((length, _checksum(length), data, _checksum(data)))
        self._file.write(self._packer.compress(framed) if self._packer else framed)

    def flush(self, mode: int = zlib.Z_SYNC_FLUSH) -> None:
        """Hands the records so far to the file system. `mode` is zlib's, for a compressed file."""
        if self._file is not None:
            self._file.write(self._packer.flush(mode) if self._packer else b"")
            self._file.flush()

    def close(self) -> None:
        """Ends the file. A `with` block ends with this."""
        if (file := self._file) is not None:
            self.flush(zlib.Z_FINISH)
            self._file = None
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    __del__ = close
