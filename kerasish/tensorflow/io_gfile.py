"""`tf.io.gfile`: files and folders, local or at fsspec's URLs."""

import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from kerasish.base import checks, paths
from kerasish.base.atomic import atomic_write
from kerasish.base.types import PathLike
from kerasish.data.dataset.dataset import matching_files
from kerasish.data.records import open_file

exists, isdir, makedirs = paths.exists, paths.is_dir, paths.make_dirs


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


class _TextFile(io.TextIOWrapper):
    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return super().readline(size).replace("\r", "")


def _error(code: int, path: PathLike) -> OSError:
    return OSError(code, os.strerror(code), paths.shown(path))


def _existing(path: PathLike) -> PathLike:
    if not exists(path):
        raise _error(errno.ENOENT, path)
    return path


def _either(path: PathLike, local: Callable[[str], Any], remote: Callable[[Any, str], Any]) -> Any:
    return remote(*paths.file_system(path)) if paths.is_url(path) else local(paths.resolve(path))


def GFile(name: PathLike, mode: str = "r") -> IO:
    """An open file. Text is UTF-8. As in TensorFlow, reading by lines drops carriage returns."""
    access = checks.choice(
        "tf.io.gfile.GFile", "mode", mode.replace("b", ""), ("r", "w", "a", "r+", "w+", "a+")
    )
    file: Any = open_file(name, f"{access}b")
    file = file if "b" in mode else _TextFile(file, "utf-8", newline="\n")
    if not hasattr(file, "size"):
        file.size = lambda: paths.size(name)
    return file


def glob(pattern: Any) -> list[str]:
    """The paths that match one pattern or several, sorted."""
    return matching_files(pattern)


def join(path: PathLike, *names: PathLike) -> str:
    """`os.path.join`, for URLs too."""
    return paths.join(path, *map(os.fsdecode, names))


def listdir(path: PathLike) -> list[str]:
    """The names in a folder, sorted."""
    if not isdir(path):
        raise _error(errno.ENOENT, path)
    return paths.list_dir(path)


def mkdir(path: PathLike) -> None:
    """Makes a folder in one that exists."""
    if not paths.is_url(path):
        _existing(os.path.dirname(os.path.abspath(paths.resolve(path))))
    makedirs(path)


def remove(path: PathLike) -> None:
    """Deletes a file."""
    paths.remove(_existing(path))


def rmtree(path: PathLike) -> None:
    """Deletes a folder and all that is in it."""
    if not isdir(path):
        return remove(path)
    _either(path, shutil.rmtree, lambda system, inner: system.rm(inner, recursive=True))


def _target(path: PathLike, overwrite: bool) -> PathLike:
    if not overwrite and exists(path):
        raise _error(errno.EEXIST, path)
    return path


def copy(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Copies a file, to a file's path or into a folder."""
    dst = paths.join(dst, paths.split(src)[1]) if isdir(dst) else dst
    with open_file(src, "rb") as source, atomic_write(_target(dst, overwrite)) as target:
        shutil.copyfileobj(source, target)


def rename(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Moves a file or a folder, within one file system."""
    _target(dst, overwrite)
    if paths.is_url(src) != paths.is_url(dst):
        raise ValueError("tf.io.gfile.rename: got paths on two file systems. Use copy and remove.")
    _either(
        _existing(src),
        lambda old: os.replace(old, paths.resolve(dst)),
        lambda system, old: system.mv(old, paths.file_system(dst)[1], recursive=True),
    )


def stat(path: PathLike) -> FileStatistics:
    """The length, the time of the last change, and whether it is a folder."""
    changed = _either(
        _existing(path),
        lambda local: os.stat(local).st_mtime_ns,
        lambda system, inner: int(system.modified(inner).timestamp() * 1e9),
    )
    return FileStatistics(paths.size(path), changed, isdir(path))


def walk(
    top: PathLike, topdown: bool = True, onerror: Callable[[OSError], Any] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`."""
    try:
        names = listdir(top)
    except OSError as error:
        if onerror:
            onerror(error)
        return
    folders = [name for name in names if isdir(join(top, name))]
    here = os.fsdecode(top), folders, sorted(set(names) - set(folders))
    yield from [here] * topdown
    for name in folders:
        yield from walk(join(top, name), topdown, onerror)
    yield from [here] * (not topdown)
