"""Unpacks tar and zip files, making nothing but plain files and folders inside the target."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from kerasish.base.errors import FileError, warn

# A member's name, its content (None for a folder), and its permissions.
Member = tuple[str, IO[bytes] | None, int]

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)


def _tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            try:  # A link is read as the member that it names, and so becomes a copy.
                content = archive.extractfile(member)
            except (KeyError, RecursionError):
                content = None
            if content is None and not member.isdir():
                warn(
                    f"Skipped {member.name!r} in {str(path)!r}: it is not a file, a folder or a "
                    "link to a file in the archive."
                )
            else:
                yield member.name, content, member.mode


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            yield member.filename, None if member.is_dir() else archive.open(member), 0


FORMATS = {"tar": (tarfile.is_tarfile, _tar_members), "zip": (zipfile.is_zipfile, _zip_members)}


def _unpack(path: Path, members: Iterator[Member], folder: Path) -> None:
    for name, content, mode in members:
        strictest = PureWindowsPath(name)  # It knows both separators, and drives.
        if strictest.anchor or ".." in strictest.parts:
            raise FileError(
                f"{str(path)!r} holds {name!r}, which points outside the archive's folder. "
                "Nothing was extracted."
            )
        target = folder / name
        (target if content is None else target.parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            with content, open(target, "wb") as file:
                shutil.copyfileobj(content, file)
            if mode & 0o100:
                target.chmod(target.stat().st_mode | 0o100)


def _move_over(source: Path, target: Path) -> None:
    """Keeps whatever else `target` holds."""
    if source.is_dir() and target.is_dir():
        for child in list(source.iterdir()):
            _move_over(child, target / child.name)
    else:
        os.replace(source, target)


def extract(path: Path, folder: Path, formats: list[str]) -> None:
    """Unpacks the archive at `path` into `folder`, which a bad archive leaves as it was."""
    readers = [FORMATS[name][1] for name in formats if FORMATS[name][0](path)]
    if not readers:
        raise FileError(
            f"{str(path)!r} is not a {' or '.join(formats)} archive. Leave out extract=True, or "
            "pass force_download=True if the file is damaged."
        )
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as scratch:
        unpacked = Path(scratch, "content")
        unpacked.mkdir()
        try:
            _unpack(path, readers[0](path), unpacked)
        except DAMAGE as error:
            raise FileError(
                f"{str(path)!r} is damaged ({error}). Delete it, or pass force_download=True."
            ) from error
        _move_over(unpacked, folder)
