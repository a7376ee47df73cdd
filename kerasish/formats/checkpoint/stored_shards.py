"""The sharded variables of a backup. They are in a folder beside its file, which lists them."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import ranks
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.tensors import collective_checks
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import sharding
from kerasish.tracking.variable import Variable

FOLDER = re.compile("shards-[0-9a-f]{12}")
_FILE = re.compile(r"\.metadata|__\d+_\d+\.distcp")


def _checksum(path: str) -> str:
    import xxhash

    total = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while block := file.read(1 << 22):
            total.update(block)
    return total.hexdigest()


def _checksums(folder: str, names: list[str]) -> dict[str, str]:
    """That of a file which cannot be read is empty."""
    found = dict.fromkeys(names, "")
    for name in names:
        with suppress(OSError):
            found[name] = _checksum(os.path.join(folder, name))
    return found


def _divided_checksums(folder: str, names: list[str]) -> dict[str, str]:
    own = json.dumps(_checksums(folder, names[ranks.rank() :: ranks.count()]))
    heard = map(json.loads, kernels.all_gather_bytes(own.encode()))
    return {name: checksum for theirs in heard for name, checksum in theirs.items()}


collective_checks.services["check"] = _divided_checksums


def write(place: str, variables: Iterable[Any]) -> Config:
    """One process calls it. Gives what `Shards` needs to read them."""
    folder = os.path.join(place, name := f"shards-{os.urandom(6).hex()}")
    sharding.save(folder, variables)
    names = sorted(filter(_FILE.fullmatch, os.listdir(folder)))
    return {"folder": name, "files": collective_checks.ask("check", folder, names)}


class Shards:
    """A verified folder. Its values are read one at a time, as they are assigned."""

    def __init__(self, path: str, record: Config) -> None:
        self.path, name, files = path, record["folder"], record["files"]
        with self.reporting_damage():
            if not (FOLDER.fullmatch(name) and all(map(_FILE.fullmatch, files))):
                raise ValueError("their names are not those that kerasish gives")
            folder = os.path.join(os.path.dirname(path), name)
            inside = (os.path.join(folder, x) for x in os.listdir(folder))
            if any(map(os.path.islink, [folder, *inside])):
                raise ValueError("one is a link, and loading reads no other file")
            if sharding.in_use():
                found = collective_checks.ask("check", folder, list(files))
            else:
                found = _checksums(folder, list(files))
            if wrong := [x for x in files if found[x] != files[x]]:
                raise ValueError(f"{name}/{wrong[0]} is missing, or fails its checksum")
            self.reader = kernels.shard_reader(folder)

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError):  # Of the other processes, or of this machine.
            raise
        except Exception as error:
            raise FileError(f"The shards of {self.path!r} are damaged: {error}.") from error


class Stored:
    """Stands for the array of one variable."""

    def __init__(self, shards: Shards, key: str, shape: list[int], dtype: str) -> None:
        self.shards, self.key, self.shape = shards, key, tuple(shape)
        self.dtype = np.dtype("float32" if dtype == "bfloat16" else dtype)
        with shards.reporting_damage():
            if shards.reader.size_of(key) != math.prod(shape):
                raise ValueError(f"they lack a value of shape {self.shape}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self.shards.reporting_damage():
            flat = kernels.to_numpy(self.shards.reader.whole(self.key))
        return np.asarray(flat, dtype).reshape(self.shape)

    def __deepcopy__(self, memo: dict) -> "Stored":
        return self

    def give_to(self, variable: Variable) -> None:
        """A sharded variable reads only its own part."""
        if isinstance(variable, sharding.Sharded):
            with self.shards.reporting_damage():
                variable.assign_part(self.shards.reader.part(self.key))
        else:
            variable.assign(as_tensor(np.asarray(self), variable.dtype))
