"""A saved model's files.

`saved_model.json` names the others and is written last, in one step. Until then an earlier model in
the folder is whole, since no file of it is changed: each new one has a name of its own.
"""

import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from kerasish.base.atomic import atomic_write
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats import hdf5
from kerasish.tensors.convert import as_array

FORMAT_VERSION = 1
INDEX = "saved_model.json"
_VERSION, _CHECKSUM = "kerasish_saved_model", "xxh3"
_OURS = re.compile(r"variables-[0-9a-f]{16}\.h5|assets/[0-9a-f]{16}/[^/]+")


def _checksum(content: Config) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def _file_checksum(file: Any) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def asset_name(path: str) -> str:
    """Where its copy goes. The folder's name is the checksum."""
    with open(path, "rb") as file:
        return f"assets/{_file_checksum(file)}/{os.path.basename(path)}"


def _files(folder: Path) -> set[str]:
    found = (*folder.glob("variables-*"), *folder.glob("assets/*/*"))
    return set(filter(_OURS.fullmatch, (path.relative_to(folder).as_posix() for path in found)))


def _remove(folder: Path, names: set[str]) -> None:
    for name in names:
        with suppress(OSError):
            (folder / name).unlink()
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def write(folder: Path, nodes: list[Config], arrays: hdf5.Tree, assets: dict[str, str]) -> None:
    """`assets` has the source of each copy."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"save: {str(folder)!r} is a file, expected a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    before, token = _files(folder), os.urandom(8).hex()
    content = {"variables": f"variables-{token}.h5", "nodes": nodes}
    index = {_VERSION: FORMAT_VERSION, _CHECKSUM: _checksum(content), **content}
    wanted = {f"variables-{token}.h5", *assets}
    try:
        hdf5.write(folder / f"variables-{token}.h5", arrays, as_array)
        for name, source in assets.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(source, "rb") as original, atomic_write(folder / name) as copy:
                shutil.copyfileobj(original, copy)
        with atomic_write(folder / INDEX) as file, open(file.fileno(), "w", closefd=False) as out:
            json.dump(index, out)
    except Exception:
        _remove(folder, wanted - before)
        raise
    _remove(folder, before - wanted)


def read_index(folder: Path) -> Config:
    if not (folder / INDEX).is_file():
        if not folder.exists():
            raise FileNotFoundError(f"load: there is no folder {str(folder)!r}.")
        advice = "For a .keras or .h5 file, use kerasish.models.load_model."
        if (folder / "saved_model.pb").exists():
            advice = "It is TensorFlow's. There, save the model as a .keras or .h5 file instead."
        raise FileError(f"{str(folder)!r} is not a saved model: it has no {INDEX}. {advice}")
    try:
        index = json.loads(inside(folder, INDEX).read_bytes())
        version, checksum = int(index.pop(_VERSION)), index.pop(_CHECKSUM)
    except FileError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"{str(folder / INDEX)!r} is damaged: {error!r}.") from None
    if version > FORMAT_VERSION:
        raise FileError(
            f"{str(folder)!r} has format version {version}, newer than the {FORMAT_VERSION} that "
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
