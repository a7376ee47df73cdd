"""Keras 3's sharded weights: numbered `.weights.h5` files, and a JSON index of them."""

import json
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, nest, paths
from kerasish.base.atomic import is_path, name_of, write_bytes
from kerasish.base.errors import FileError
from kerasish.formats import config_text, hdf5, sources
from kerasish.formats.tensorflow.bundle import inside

INDEX = ".weights.json"
_SAVE = "kerasish_save"  # Equal in the index and in each shard, unless a save was cut short.


def is_index(source: Any) -> bool:
    return is_path(source) and name_of(source).lower().endswith(INDEX)


def index_for(target: Any) -> str:
    if not is_path(target) or not name_of(target).endswith((INDEX, ".weights.h5")):
        expected = f"a name that ends in {INDEX!r}, for max_shard_size"
        raise checks.refuse("save_weights", "filepath", target, expected)
    return paths.resolve(target).rpartition(".weights")[0] + INDEX


def write(index: str, tree: hdf5.Tree, gigabytes: float, to_array: Callable[..., Any]) -> None:
    token, (folder, name) = {_SAVE: os.urandom(8).hex()}, paths.split(index)
    shards, room, total = [hdf5.Tree(tree.groups | {"": tree.groups[""] | token})], 0, 0
    listed: dict[str, dict[int, None]] = {}
    for key, array in tree.arrays.items():
        size = math.prod(array.shape) * dtypes.size_in_bytes(str(array.values.dtype))
        if not size <= gigabytes * 2**30:
            fix = f"The size of {key!r} is {size:,} bytes, which exceeds the maximum shard size."
            raise checks.refuse("save_weights", "max_shard_size", gigabytes, "more GB", fix)
        if room + size > gigabytes * 2**30:
            shards, room = [*shards, hdf5.Tree({"": token})], 0
        shards[-1].arrays[key], room, total = array, room + size, total + size
        listed.setdefault(f"/{key.rpartition('/')[0]}", {})[len(shards) - 1] = None

    def commit(stem: str, earlier: Sequence[str] = ()) -> list[str]:
        """Puts the shards under names that the index does not have, and then replaces that."""
        names = [f"{stem}_{i:05}.weights.h5" for i in range(len(shards))]
        files = [paths.join(folder, x) for x in names]
        where = {key: [names[i] for i in x] for key, x in listed.items()}
        found = {key: x if len(x) > 1 else x[0] for key, x in where.items()}
        content = {"metadata": {"total_size": total} | token, "weight_map": found}
        try:
            for i, file in enumerate(files):
                if not (earlier and _linked(earlier[i], file)):
                    hdf5.write(file, shards[i], to_array)
            write_bytes(index, json.dumps(content, indent=2).encode())
        except Exception:
            _discard(files)
            raise
        return files

    # Keras needs its own names, so a save over another goes by way of temporary ones.
    stem = name.removesuffix(INDEX)
    kept = commit(stem, commit(f"{stem}_{token[_SAVE]}") if paths.exists(index) else ())
    pattern = re.escape(stem) + r"(_[0-9a-f]{16})?_\d{5}\.weights\.h5"
    with suppress(OSError):
        ours = (x for x in paths.list_dir(folder or ".") if re.fullmatch(pattern, x))
        _discard({paths.join(folder, x) for x in ours} - {*kept})


def _discard(files: Iterable[str]) -> None:
    for file in files:
        with suppress(OSError):
            paths.remove(file)


def _linked(source: str, file: str) -> bool:
    """Gives a shard a second name, where the file system can."""
    if paths.is_url(file):
        return False
    try:
        with suppress(FileNotFoundError):
            shutil.copymode(file, source)
            os.unlink(file)
        os.link(source, file)
    except OSError:
        return False
    return True


class _Joined(hdf5.Reader):
    def __init__(self, readers: list[hdf5.Reader], path: str) -> None:
        self.path, self.size, self.tree = path, sum(x.size for x in readers), hdf5.Tree()
        self.homes = {array: reader for reader in readers for array in reader.tree.arrays.values()}
        for reader in readers:
            self.tree.arrays |= reader.tree.arrays
            for key, attributes in reader.tree.groups.items():
                self.tree.groups.setdefault(key, {}).update(attributes)

    def read(self, array: hdf5.Array, into: np.ndarray | None = None) -> np.ndarray:
        return self.homes[array].read(array, into)


@contextmanager
def reading(index: Any) -> Iterator[hdf5.Reader]:
    """All the shards, as one file."""
    name, (folder, own) = name_of(index), paths.split(index)
    content = config_text.parse(paths.read_bytes(index), repr(name))
    with sources.reporting_damage(name), ExitStack() as stack:
        if not isinstance(content, dict) or not isinstance(content.get("metadata"), dict):
            raise ValueError("it has no metadata")
        first = f"{own[: -len(INDEX)]}_00000.weights.h5"
        names = sorted({*map(str, nest.flatten(content["weight_map"]))} or {first})
        readers = [stack.enter_context(hdf5.reading(inside(folder, x))) for x in names]
        if {x.tree.groups[""].get(_SAVE) for x in readers} != {content["metadata"].get(_SAVE)}:
            raise FileError(f"{name!r} and its shards are of different saves. Save it again.")
        yield _Joined(readers, name)
