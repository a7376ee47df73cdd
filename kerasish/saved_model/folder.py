"""A saved model's files.

`saved_model.json` names the others and is written last, in one step. Until then an earlier model in
the folder is whole, since no file of it is changed: each new one has a name of its own.
"""

import atexit
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import xxhash

from kerasish.base import paths
from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.base.types import Config, PathLike
from kerasish.formats import config_text, hdf5
from kerasish.tensors.convert import as_array

FORMAT_VERSION, MOST_DEPTH = 2, 256
INDEX = "saved_model.json"
_VERSION, _CHECKSUM = "kerasish_saved_model", "xxh3"
_OURS = re.compile(r"variables-[0-9a-f]{16}\.h5|assets/[0-9a-f]{16}/[^/]+")


def _checksum(content: Config) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def _file_checksum(file: Any) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def asset_name(path: str) -> str:
    """Where its copy goes. The folder's name is the checksum."""
    with paths.open_read(path) as file:
        return f"assets/{_file_checksum(file)}/{paths.split(path)[1]}"


def _files(folder: str) -> set[str]:
    assets = (f"assets/{name}" for name in paths.files_under(paths.join(folder, "assets")))
    found = (name.replace(os.sep, "/") for name in (*paths.list_dir(folder), *assets))
    return set(filter(_OURS.fullmatch, found))


def _remove(folder: str, names: set[str]) -> None:
    for name in names:
        with suppress(OSError):
            paths.remove(paths.join(folder, name))
            for parent in PurePosixPath(name).parents[:-1]:
                paths.remove_if_empty(paths.join(folder, str(parent)))


def _copy(source: BinaryIO, target: str) -> None:
    paths.make_dirs(paths.split(target)[0])
    with atomic_write(target) as file, open(file.fileno(), "wb", closefd=False) as buffered:
        shutil.copyfileobj(source, buffered)


def write(folder: str, nodes: list[Config], arrays: hdf5.Tree, assets: dict[str, str]) -> None:
    """`assets` has the source of each copy."""
    if paths.is_file(folder):
        raise NotADirectoryError(f"save: {paths.shown(folder)!r} is a file, expected a folder.")
    token = os.urandom(8).hex()
    content = {"variables": f"variables-{token}.h5", "nodes": nodes}
    _check_depth(content, "The saved model")
    index = {_VERSION: FORMAT_VERSION, _CHECKSUM: _checksum(content), **content}
    paths.make_dirs(folder)
    before, wanted = _files(folder), {f"variables-{token}.h5", *assets}
    try:
        hdf5.write(paths.join(folder, f"variables-{token}.h5"), arrays, as_array)
        for name, source in assets.items():
            with paths.open_read(source) as original:
                _copy(original, paths.join(folder, name))
    except Exception:
        _remove(folder, wanted - before)
        raise
    try:
        _copy(io.BytesIO(json.dumps(index).encode()), paths.join(folder, INDEX))
    except Exception:
        if not paths.is_url(folder):  # An upload may have arrived although it failed.
            _remove(folder, wanted - before)
        raise
    _remove(folder, before - wanted)


def _check_depth(content: Any, name: str) -> None:
    if config_text.is_deeper(content, MOST_DEPTH):
        raise _too_deep(name)


def _too_deep(name: str) -> FileError:
    return FileError(
        f"{name} is over the limit of {MOST_DEPTH} levels of nesting. Nest fewer lists, dicts or "
        "loops in one another."
    )


@contextmanager
def on_this_machine(directory: PathLike) -> Iterator[Path]:
    """The folder, or a copy of it. A URL's assets stay until the process ends."""
    if not paths.exists(directory):
        raise FileNotFoundError(f"load: there is no folder {paths.shown(directory)!r}.")
    with ExitStack() as stack:
        folder = Path(os.path.realpath(stack.enter_context(paths.local_copy(directory))))
        yield folder
        if paths.is_url(directory) and (folder / "assets").exists():
            atexit.register(_close_in, os.getpid(), stack.pop_all())


def _close_in(process: int, stack: ExitStack) -> None:
    if os.getpid() == process:  # A forked one leaves the files to its parent.
        stack.close()


def read_index(folder: Path, name: str) -> Config:
    if not (folder / INDEX).is_file():
        advice = "For a .keras or .h5 file, use kerasish.models.load_model."
        raise FileError(f"{name!r} is not a saved model: it has no {INDEX}. {advice}")
    try:
        index = json.loads(inside(folder, INDEX).read_bytes())
        _check_depth(index, repr(name))
        version, checksum = int(index.pop(_VERSION)), index.pop(_CHECKSUM)
    except FileError:
        raise
    except RecursionError:
        raise _too_deep(repr(name)) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FileError(f"{str(folder / INDEX)!r} is damaged: {error!r}.") from None
    if version > FORMAT_VERSION:
        raise FileError(
            f"{name!r} has format version {version}, newer than the {FORMAT_VERSION} that "
            "this kerasish reads. Upgrade kerasish."
        )
    if checksum != _checksum(index):
        raise FileError(
            f"{str(folder / INDEX)!r} is damaged or was edited: it fails its checksum. Use another "
            "copy, or save the model again."
        )
    return index


def inside(folder: Path, name: str) -> Path:
    """A file of the folder. `folder` has no links in its own path."""
    path = Path(os.path.realpath(folder / name))
    if folder not in path.parents or not (name == INDEX or _OURS.fullmatch(name)):
        raise FileError(
            f"{str(folder)!r} refers to {name!r}, which is outside it or not a file of a saved "
            "model. Loading reads no other file. If it is a link, put a copy in its place."
        )
    if not path.is_file():
        raise FileError(f"{str(folder)!r} lacks its file {name!r}. Copy the whole folder.")
    return path


def checked_asset(folder: Path, name: str) -> Path:
    path = inside(folder, name)
    if asset_name(str(path)) != name:
        raise FileError(f"{str(path)!r} is damaged or was edited: it fails its checksum.")
    return path
