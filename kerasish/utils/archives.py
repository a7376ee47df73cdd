"""Unpacks tar and zip files, making nothing that is or leads outside the target."""

import gzip
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from kerasish.base.errors import FileError, warn

# A member's name, its content and its permissions. A folder has no content. A link has the name
# that it leads to, and a device has "".
Member = tuple[str, IO[bytes] | str | None, int]

DAMAGE = (
    tarfile.TarError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile, lzma.LZMAError, EOFError,
)  # fmt: skip
MOST_DEPTH = 100


def _tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            content: IO[bytes] | str | None = None
            with suppress(KeyError, RecursionError):  # A link to a file becomes a copy of it.
                content = archive.extractfile(member)
            if content is None and not member.isdir():
                content = member.linkname * member.issym()
            yield member.name, content, member.mode
        # `tarfile` takes a damaged header for the end, and stops before the compression's checksum.
        stream: IO[bytes] = archive.fileobj  # type: ignore[assignment]
        stream.seek(archive.offset)
        if any(stream.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("a member's header is unreadable")
        while stream.read(1 << 20):
            pass


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")  # As some programs on Windows write it.
            yield name, None if name.endswith("/") else archive.open(member), 0


FORMATS = {"tar": (tarfile.is_tarfile, _tar_members), "zip": (zipfile.is_zipfile, _zip_members)}


def _check_name(archive: str, name: str) -> None:
    strictest = PureWindowsPath(name)  # It knows both separators, and drives.
    if strictest.anchor or ".." in strictest.parts:
        problem = "points outside the archive's folder"
    elif len(strictest.parts) > MOST_DEPTH:
        problem = f"is over the limit of {MOST_DEPTH} levels of nesting"
    else:
        return
    raise FileError(f"{archive!r} holds {name!r:.300}, which {problem}. Nothing was extracted.")


def _link(archive: str, folder: Path, name: str, to: str) -> None:
    link = (folder / name).parent.resolve() / posixpath.basename(name)
    target = Path(os.path.realpath(link.parent / to))
    if to and target.is_relative_to(folder) and target.is_dir() and not os.path.lexists(link):
        link.symlink_to(os.path.relpath(target, link.parent), target_is_directory=True)
    else:
        warn(
            f"Skipped {name!r} in {archive!r}: it is a device, or a link to nothing in the archive."
        )


def _unpack(archive: str, members: Iterator[Member], folder: Path) -> None:
    links = []
    for name, content, mode in members:
        _check_name(archive, name)
        target = folder / name
        (target if content is None else target.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            links.append((name, content))
        elif content is not None:
            with content, open(target, "wb") as file:
                shutil.copyfileobj(content, file)
            if mode & 0o100:
                with suppress(OSError):  # Not every file system has permissions.
                    target.chmod(target.stat().st_mode | 0o100)
    for name, to in links:  # Last, so that nothing is written through one.
        _link(archive, folder, name, to)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """What puts the content of `source` into `target`, and keeps whatever else that holds."""
    for child in source.iterdir():
        place = target / child.name
        if child.is_symlink() or not (child.is_dir() and place.is_dir()):
            yield child, place
        elif place.is_symlink():
            raise FileError(
                f"{str(place)!r} is a link where the archive has a folder, so files would land "
                "elsewhere. Nothing was extracted. Remove the link."
            )
        else:
            yield from _moves(child, place)


def extract(path: Path, folder: Path, formats: list[str], name: str, if_damaged: str) -> None:
    """Unpacks the archive at `path` into `folder`, which a bad archive leaves as it was."""
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as scratch:
        unpacked = Path(scratch, "content").resolve()
        unpacked.mkdir()
        try:
            readers = [FORMATS[kind][1] for kind in formats if FORMATS[kind][0](path)]
            if not readers:
                raise FileError(
                    f"{name!r} is not a {' or '.join(formats)} archive: leave out extract=True. Or "
                    f"else it is damaged. {if_damaged}"
                )
            _unpack(name, readers[0](path), unpacked)
        except DAMAGE as error:
            raise FileError(f"{name!r} is damaged ({error}). {if_damaged}") from error
        moves = list(_moves(unpacked, folder)) if folder.is_dir() else [(unpacked, folder)]
        for source, target in moves:
            os.replace(source, target)
