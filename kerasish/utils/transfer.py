"""Fetches a file over HTTP, through replies that fail, stop early or come compressed."""

import gzip
import re
import shutil
import ssl
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from email.message import Message
from http.client import HTTPException, HTTPResponse
from typing import BinaryIO
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from kerasish.base.printing import say
from kerasish.utils.progbar import Progbar

_PATIENCE_SECONDS = 60
_PAUSES = 0.5, 1, 2, 4, 8  # Seconds before each new try. They start again once one gets further.
_CHUNK_BYTES = 2**16
_PASSING = 408, 416, 425, 429, 500, 502, 503, 504, *range(520, 530)
_GZIP = b"\x1f\x8b"
_NEVER_HTML = ".h5", ".hdf5", ".keras", ".npy", ".npz", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"


class TransferError(Exception):
    """The server's or the network's failure, as opposed to the disk's."""

    def __init__(self, cause: object, passes: bool = True, pause: float = 0) -> None:
        super().__init__(str(cause))
        self.passes, self.pause = passes, pause


def _classified(error: OSError | HTTPException) -> TransferError:
    if isinstance(error, HTTPError):
        error.close()
        asked = error.headers.get("Retry-After", "")
        pause = min(int(asked), _PATIENCE_SECONDS) if asked.isdecimal() else 0
        return TransferError(error, error.code in _PASSING, pause)
    reason = getattr(error, "reason", None)
    return TransferError(error, not isinstance(reason, ssl.SSLCertVerificationError | str))


def _version(headers: Message) -> str | None:
    """What tells whether the file has changed between two replies."""
    tag = headers.get("ETag", "W/")
    return headers.get("Last-Modified") if tag.startswith("W/") else tag


def _codings(headers: Message) -> list[str]:
    names = re.findall(r"[\w-]+", ",".join(headers.get_all("Content-Encoding", ())).lower())
    # Servers also put things here that are no compression, such as "utf-8".
    return [x for x in names if x in ("gzip", "x-gzip", "deflate", "br", "zstd", "compress")]


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(512)


def _empty(file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()


def _inflate(source: BinaryIO, target: BinaryIO) -> None:
    head = _head(source)
    source.seek(0)
    has_header = head[:1] and head[0] % 16 == 8 and int.from_bytes(head[:2]) % 31 == 0
    stream = zlib.decompressobj(15 if has_header else -15)
    while chunk := source.read(_CHUNK_BYTES):
        target.write(stream.decompress(chunk))
    if not stream.eof:
        raise EOFError("its end is missing")


def _decode(coding: str, source: BinaryIO, target: BinaryIO) -> None:
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise TransferError(f"the server compressed it with {coding}, unasked", passes=False)
    source.seek(0)
    try:
        if coding == "deflate":
            _inflate(source, target)
        else:
            shutil.copyfileobj(gzip.GzipFile(fileobj=source, mode="rb"), target)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TransferError(f"its {coding} compression is damaged: {error}") from error


def _is_cut_short(file: BinaryIO) -> bool:
    """Of the formats that know their own end."""
    head = _head(file)
    if head.startswith(b"PK\3\4"):
        return not zipfile.is_zipfile(file)
    file.seek(0)
    try:
        if head.startswith(_GZIP):
            gzip.GzipFile(fileobj=file, mode="rb").seek(0, 2)
        elif head.startswith(b"\x89HDF"):
            import h5py

            h5py.File(file).close()
    except (OSError, EOFError, zlib.error):
        return True
    return False


class _Transfer:
    """`file` has the bytes so far, as they were sent."""

    def __init__(self, origin: str, file: BinaryIO, is_right: Callable[[], bool] | None) -> None:
        self.origin, self.file, self.is_right = origin, file, is_right
        self.headers, self.is_framed = Message(), False
        self.size: int | None = None
        self.received = self.furthest = 0

    def _restart(self) -> None:
        _empty(self.file)
        self.received = 0

    def _request(self) -> Request:
        headers, version = {"Accept-Encoding": "identity"}, _version(self.headers)
        if self.received:
            headers["Range"] = f"bytes={self.received}-"
            headers |= {"If-Range": version} if version else {}
        return Request(self.origin, headers=headers)

    def _begin(self, reply: HTTPResponse) -> None:
        """Goes to where the reply's bytes belong."""
        headers, stated = reply.headers, reply.headers.get("Content-Length", "")
        is_chunked = getattr(reply, "chunked", False)
        start, size = 0, int(stated) if stated.isdecimal() and not is_chunked else None
        if reply.status == 206:
            found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
            start, size = map(int, found.groups()) if found else (self.received + 1, None)
            is_same = self.size in (None, size) and all(
                of(headers) == of(self.headers) for of in (_version, _codings)
            )
            if start > self.received or (start and not is_same):
                self._restart()
                raise TransferError("the server sent another part than the one asked for")
        elif reply.status not in (200, 203, None):
            raise TransferError(f"the server answered {reply.status} {reply.reason}, with no file")
        self.headers, self.size, self.received = headers, size, start
        self.is_framed = is_chunked or size is not None
        self.file.truncate(self.file.seek(start))

    def _read(self, reply: HTTPResponse) -> bytes:
        try:
            return getattr(reply, "read1", reply.read)(_CHUNK_BYTES)
        except (OSError, HTTPException) as error:
            raise TransferError(f"it stopped after {self.received} bytes: {error!r}") from error

    def _receive(self) -> None:
        try:
            reply = urlopen(self._request(), timeout=_PATIENCE_SECONDS)
        except (OSError, HTTPException) as error:
            if getattr(error, "code", None) == 416:
                self._restart()
            raise _classified(error) from error
        with reply:
            self._begin(reply)
            bar = Progbar(self.size, unit_name="byte")
            try:
                while chunk := self._read(reply):
                    self.received += self.file.write(chunk)
                    bar.update(self.received, finalize=False)
            finally:
                bar.update(self.received, finalize=True)
        if self.size is not None and self.received < self.size:
            raise TransferError(f"it stopped after {self.received} of {self.size} bytes")

    def _unpack(self, name: str) -> None:
        """Undoes the compression for the way, but not that of a file such as "a.tar.gz"."""
        names = name.lower(), urlsplit(self.origin).path.lower()
        is_gzip_file = not self.is_right and any(x.endswith((".gz", ".tgz")) for x in names)
        for coding in reversed(_codings(self.headers)):
            if self.is_right and self.is_right():
                return
            with tempfile.TemporaryFile() as plain:
                _decode(coding, self.file, plain)
                if is_gzip_file and "gzip" in coding and not _head(plain).startswith(_GZIP):
                    return
                _empty(self.file)
                plain.seek(0)
                shutil.copyfileobj(plain, self.file)

    def _check(self, name: str) -> None:
        """Where no checksum says more."""
        names = name.lower(), urlsplit(self.origin).path.lower()
        is_page = self.headers.get_content_type() == "text/html"
        is_page = is_page and _head(self.file).lstrip().startswith(b"<")
        if is_page and any(x.endswith(_NEVER_HTML) for x in names):
            raise TransferError("a web page came in its place, such as one to log in", passes=False)
        if not self.is_framed and _is_cut_short(self.file):
            raise TransferError(f"it stopped after {self.received} bytes, before its end")

    def attempt(self, name: str) -> None:
        try:
            self._receive()
        except TransferError:
            self.furthest = max(self.furthest, self.received)
            raise
        try:
            self._unpack(name)
            if not self.is_right:
                self._check(name)
        except TransferError:
            self._restart()
            raise


def fetch(origin: str, name: str, file: BinaryIO, is_right: Callable[[], bool] | None) -> None:
    """Fills the buffered `file`. `is_right` says whether it has the expected checksum by now."""
    _empty(file)
    transfer, pauses = _Transfer(origin, file, is_right), iter(_PAUSES)
    while True:
        before = transfer.furthest
        try:
            return transfer.attempt(name)
        except TransferError as error:
            if transfer.furthest > before:
                pauses = iter(_PAUSES)
            if not error.passes or (pause := next(pauses, None)) is None:
                raise
            say(f"The download failed ({error}). Trying again.")
            time.sleep(max(pause, error.pause))
