"""`get_file`: downloads that are checked, and kept where Keras keeps them."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from kerasish.base import checks
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.base.types import PathLike
from kerasish.utils import archives
from kerasish.utils.progbar import Progbar

_PATIENCE_SECONDS = 60
_CHUNK_BYTES = 2**16


class Checksum(NamedTuple):
    algorithm: str
    digest: str

    @classmethod
    def parse(cls, digest: str, algorithm: str = "auto") -> "Checksum":
        lengths = {"sha256": 64, "md5": 32}
        algorithm = checks.choice("get_file", "hash_algorithm", algorithm, ("auto", *lengths))
        allowed = lengths if algorithm == "auto" else {algorithm: lengths[algorithm]}
        for name, length in allowed.items():
            if isinstance(digest, str) and len(digest) == length:
                return cls(name, digest.lower())
        expected = " or ".join(f"{length} hex digits of {name}" for name, length in allowed.items())
        raise checks.refuse("get_file", "file_hash", digest, expected)

    def digest_of(self, file: Any) -> str:
        hasher = hashlib.new(self.algorithm, usedforsecurity=False)
        return hashlib.file_digest(file, lambda: hasher).hexdigest()

    def matches(self, path: Path) -> bool:
        with open(path, "rb") as file:
            return self.digest_of(file) == self.digest


def keras_home() -> Path:
    """`$KERAS_HOME`, else `~/.keras`, else `.keras` among the temporary files."""
    if chosen := os.environ.get("KERAS_HOME"):
        return Path(os.path.expanduser(chosen))
    home = Path(os.path.expanduser("~"))
    is_usable = os.access(home, os.W_OK) or os.path.isdir(home / ".keras")
    return Path(home if is_usable else tempfile.gettempdir(), ".keras")


def _chunks(origin: str, target: Path) -> Iterator[bytes]:
    """The content at `origin`. Any failure says how to do without the network."""
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(origin, timeout=_PATIENCE_SECONDS) as response:
            stated = response.headers.get("Content-Length", "")
            size, received = int(stated) if stated.isdecimal() else None, 0
            bar = Progbar(size, unit_name="byte")
            while chunk := response.read(_CHUNK_BYTES):
                received += len(chunk)
                bar.update(received, finalize=False)
                yield chunk
            bar.update(received, finalize=True)
            if size is not None and received < size:
                raise ConnectionError(f"it stopped after {received} of {size} bytes")
    except (OSError, HTTPException) as error:
        raise ConnectionError(
            f"Could not download {origin} ({error}). Try again, or fetch that file some other way "
            f"and save it as {target}"
        ) from error


def _download(origin: str, target: Path, checksum: Checksum | None) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not make the folder {str(target.parent)!r}: {error.strerror}. "
            "Set KERAS_HOME, or pass cache_dir, to a folder that you can write to.",
        ) from error
    print(f"Downloading data from {origin}", flush=True)
    with atomic_write(target) as file:
        for chunk in _chunks(origin, target):
            while chunk:  # An unbuffered file may take only a part.
                chunk = chunk[file.write(chunk) :]
        file.seek(0)
        if checksum and (found := checksum.digest_of(file)) != checksum.digest:
            raise FileError(
                f"{origin} has the {checksum.algorithm} checksum {found}, expected "
                f"{checksum.digest}. It was not kept. Try again, or save a good copy as {target}"
            )


def _file_name(fname: PathLike | None, origin: str) -> str:
    name = os.fspath(fname) if fname else urlsplit(origin).path.rpartition("/")[2]
    if name in ("", "..") or PureWindowsPath(name).name != name:
        fix = "Name the file with fname, and its folder with cache_dir and cache_subdir."
        raise checks.refuse("get_file", "fname", fname, "a file's name, without a folder", fix)
    return name


def _archive_formats(archive_format: str | list[str] | None) -> list[str]:
    if archive_format == "auto":
        return list(archives.FORMATS)
    names = [archive_format] if isinstance(archive_format, str) else archive_format or []
    return [checks.choice("get_file", "archive_format", name, archives.FORMATS) for name in names]


@checks.known_keywords
def get_file(
    fname: PathLike | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: PathLike = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | list[str] | None = "auto",
    cache_dir: PathLike | None = None,
    force_download: bool = False,
) -> str:
    """Downloads `origin` to `cache_dir/cache_subdir/fname` unless it is there, and gives the path.

    Args:
        fname: By default, the last part of `origin`.
        untar: `extract=True` for a tar archive.
        md5_hash: `file_hash`, as MD5.
        file_hash: The SHA-256 or MD5 checksum. A cached file with another one is replaced.
        extract: Whether to unpack the archive, and give the path of the folder instead.
        archive_format: "tar", "zip", a list of those, or "auto" for either.
        cache_dir: By default `$KERAS_HOME`, or `~/.keras`.
    """
    if not isinstance(origin, str) or not urlsplit(origin).scheme:
        fix = "Write get_file(origin='https://...'), or Path(...).as_uri() for a local file."
        raise checks.refuse("get_file", "origin", origin, "a URL", fix)
    if file_hash is None and md5_hash is not None:
        file_hash, hash_algorithm = md5_hash, "md5"
    checksum = None if file_hash is None else Checksum.parse(file_hash, hash_algorithm)
    formats = ["tar"] if untar else _archive_formats(archive_format) if extract else []
    home = keras_home() if cache_dir is None else os.path.expanduser(cache_dir)
    name = _file_name(fname, origin)
    target = result = Path(home, cache_subdir, name)
    if formats and fname and "." in name:
        result = target.with_name(f"{name.partition('.')[0]}_extracted")
    elif formats:
        target = target.with_name(f"{name}_archive")
    if formats and result.is_file():
        raise FileExistsError(
            f"get_file: {result} is a file, where the archive's folder would go. "
            "Delete it, or pass another fname."
        )

    is_cached = target.is_file() and not force_download
    if is_cached and checksum and not checksum.matches(target):
        print(f"{target} does not have the expected {checksum.algorithm} checksum.")
        is_cached = False
    if not is_cached:
        _download(origin, target, checksum)
    if formats:
        archives.extract(target, result, formats)
    return str(result)
