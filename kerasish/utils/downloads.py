"""`get_file`: downloads that are checked, and kept where Keras keeps them."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit

from kerasish.base import checks, paths
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.base.printing import say
from kerasish.base.types import PathLike
from kerasish.utils import archives

_MOST_WRONG_CHECKSUMS = 3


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
        file.seek(0)
        hasher = hashlib.new(self.algorithm, usedforsecurity=False)
        return hashlib.file_digest(file, lambda: hasher).hexdigest()

    def matches(self, path: PathLike) -> bool:
        with paths.open_read(path) as file:
            return self.digest_of(file) == self.digest


def keras_home() -> Path:
    """`$KERAS_HOME`, else `~/.keras`, else `.keras` among the temporary files."""
    if chosen := os.environ.get("KERAS_HOME"):
        return Path(os.path.expanduser(paths.local(chosen, "KERAS_HOME")))
    home = Path(os.path.expanduser("~"))
    is_usable = os.access(home, os.W_OK) or os.path.isdir(home / ".keras")
    return Path(home if is_usable else tempfile.gettempdir(), ".keras")


def _fetch(origin: str, target: Path, file: BinaryIO, checksum: Checksum | None) -> None:
    from kerasish.utils import transfer  # Python's HTTP client is slow to import.

    if urlsplit(origin).scheme not in ("http", "https", "ftp", "data"):
        with paths.open_read(origin) as source:
            file.truncate(file.seek(0))
            return shutil.copyfileobj(source, file)
    is_right = (lambda: checksum.digest_of(file) == checksum.digest) if checksum else None
    try:
        transfer.fetch(origin, target.name, file, is_right)
    except transfer.TransferError as error:
        raise ConnectionError(
            f"Could not download {paths.shown(origin)} ({error}). Try again, or fetch that file "
            f"some other way and save it as {target}"
        ) from error


def _fetch_checked(origin: str, target: Path, file: BinaryIO, checksum: Checksum | None) -> None:
    found: list[str] = []
    # The same wrong checksum twice is the file's own, and no accident on the way.
    while len(found) == len(set(found)) < _MOST_WRONG_CHECKSUMS:
        _fetch(origin, target, file, checksum)
        if not checksum or (digest := checksum.digest_of(file)) == checksum.digest:
            return
        found.append(digest)
    assert checksum
    raise FileError(
        f"{paths.shown(origin)} has the {checksum.algorithm} checksum {found[-1]}, expected "
        f"{checksum.digest}. It was not kept. Try again, or save a good copy as {target}"
    )


@contextmanager
def _downloading(origin: str, target: Path, checksum: Checksum | None) -> Iterator[Path]:
    """Yields the new file, which becomes `target` if the block succeeds."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not make the folder {str(target.parent)!r}: {error.strerror}. "
            "Set KERAS_HOME, or pass cache_dir, to a folder that you can write to.",
        ) from error
    say(f"Downloading data from {paths.shown(origin)}")
    with atomic_write(target) as raw, open(raw.fileno(), "r+b", closefd=False) as file:
        _fetch_checked(origin, target, file, checksum)
        file.flush()
        yield Path(raw.name)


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

    - A file appears only when it is complete and its checksum is right. A cached file with another
      checksum is downloaded again. Without a checksum, an archive is kept only if it unpacks, and a
      web page that comes in place of a model or an archive is refused.
    - A broken connection, a timeout, or a status such as 429 or 503 gets five more tries, after 0.5
      to 8 seconds or the server's `Retry-After` (up to 60). A try goes on from the bytes so far if
      the server allows that, and one that gets further starts the count again.
    - A reply that the server compressed in transit with gzip or deflate is unpacked. A `.gz` file
      stays one.
    - If a server states no length, only a checksum shows that a plain file is whole. A zip, gzip or
      HDF5 file is checked by its own format.

    Args:
        fname: By default, the last part of `origin`.
        origin: A web address, or a URL of fsspec's.
        untar: `extract=True` for a tar archive.
        md5_hash: `file_hash`, as MD5.
        file_hash: The SHA-256 or MD5 checksum. A cached file with another one is replaced.
        cache_subdir: The folder inside `cache_dir`.
        hash_algorithm: "sha256", "md5", or "auto" to tell by the length of `file_hash`.
        extract: Whether to unpack the archive, and give the path of the folder instead.
        archive_format: "tar", "zip", a list of those, or "auto" for either.
        cache_dir: By default `$KERAS_HOME`, or `~/.keras`.
        force_download: Whether to download even if the file is there.
    """
    if not isinstance(origin, str) or not urlsplit(origin).scheme:
        fix = "Write get_file(origin='https://...'), or Path(...).as_uri() for a local file."
        raise checks.refuse("get_file", "origin", origin, "a URL", fix)
    if file_hash is None and md5_hash is not None:
        file_hash, hash_algorithm = md5_hash, "md5"
    checksum = None if file_hash is None else Checksum.parse(file_hash, hash_algorithm)
    formats = ["tar"] if untar else _archive_formats(archive_format) if extract else []
    home = (
        keras_home()
        if cache_dir is None
        else os.path.expanduser(paths.local(cache_dir, "get_file"))
    )
    name = _file_name(fname, origin)
    target = result = Path(home, paths.local(cache_subdir, "get_file"), name)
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
        say(f"{target} does not have the expected {checksum.algorithm} checksum.")
        is_cached = False
    if not is_cached:
        with _downloading(origin, target, checksum) as new:
            if formats and not checksum:  # Only unpacking shows whether it is sound.
                archives.extract(new, result, formats, paths.shown(origin), "It was not kept.")
                return str(result)
    if formats:
        archives.extract(target, result, formats, str(target), "Pass force_download=True.")
    return str(result)
