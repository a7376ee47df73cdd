"""Plain data in an HDF5 file: JSON in one array of bytes, which names the other arrays."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import paths
from kerasish.base.errors import FileError
from kerasish.base.types import Config, PathLike
from kerasish.formats import hdf5
from kerasish.formats.checkpoint import stored_shards
from kerasish.formats.weights import write_tree
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.sharding import Sharded
from kerasish.tracking.variable import Variable

_KEY, _SHARDS = "kerasish_checkpoint", "kerasish_shards"
MOST_DEPTH = 100  # Of lists, tuples and dicts. In the JSON, a level may take three.


@dataclass
class Named:
    """An array or a variable, and the key that it is to have in the file."""

    key: str
    values: Any


@dataclass
class _Tree(hdf5.Tree):
    sharded: list[Any] | None = None  # The variables that stay out of the file, if any may.


def _encoded(value: Any, tree: _Tree, where: str, depth: int = 0) -> Any:
    """A dict with a key that starts with "@" stands for something that JSON lacks."""

    def stored(values: Any, key: str = "") -> str:
        key = key or f"arrays/{len(tree.arrays)}"
        tree.add(key, values)
        return key

    if depth > MOST_DEPTH:
        raise ValueError(
            f"Cannot save the state at {where[1:]!r:.200}: it holds itself, or is over the limit "
            f"of {MOST_DEPTH} levels of nesting. Make it flatter."
        )
    held = value.values if isinstance(value, Named) else value
    if isinstance(held, Sharded) and tree.sharded is not None:
        tree.sharded.append(held)
        return {"@shards": [held.sharded_as, list(held.shape), held.dtype]}
    if isinstance(value, Variable):  # Such as a learning rate that a callback has logged.
        value = value.numpy()
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"@text": value.tolist()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        if isinstance(value, np.generic) and value.dtype.kind != "c":
            return {"@scalar": [value.dtype.name, value.item()]}
        return {"@array": stored(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Named):
        return {"@array": stored(value.values, value.key)}
    if isinstance(value, list | tuple):
        items = [_encoded(item, tree, where, depth + 1) for item in value]
        return items if isinstance(value, list) else {"@tuple": items}
    if isinstance(value, dict):
        items = [_encoded(item, tree, f"{where}/{key}", depth + 1) for key, item in value.items()]
        if all(isinstance(key, str) and not key.startswith("@") for key in value):
            return dict(zip(value, items, strict=True))
        return {"@dict": [_encoded(list(value), tree, where, depth), items]}
    if kernels.is_tensor(value):
        return {"@tensor": [kernels.dtype(value), stored(as_array(value))]}
    raise TypeError(
        f"Cannot save the {type(value).__name__} at {where[1:]!r}. Expected numbers, text, None, "
        "arrays or tensors, or lists, tuples and dicts of them."
    )


def write(path: PathLike, document: Config, keeps_shards: bool = False) -> None:
    """With `keeps_shards`, sharded variables go into a new folder beside the file."""
    tree = _Tree(sharded=[] if keeps_shards else None)
    texts = {_KEY: _encoded(document, tree, "")}
    if tree.sharded:
        texts[_SHARDS] = stored_shards.write(os.path.dirname(path), tree.sharded)
    for key, content in texts.items():
        tree.add(key, np.frombuffer(json.dumps(content, separators=(",", ":")).encode(), "uint8"))
    write_tree(path, tree)


def shards_of(path: PathLike) -> str | None:
    """The name of the folder that goes with a file, if it is sound and has one."""
    with suppress(OSError, FileError), hdf5.reading(path) as reader:
        if _SHARDS in reader.tree.arrays:
            return json.loads(reader.read(reader.tree.arrays[_SHARDS]).tobytes())["folder"]
    return None


def _depth(text: bytes) -> int:
    """Of JSON, found without recursion."""
    bare = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    signs = np.frombuffer(b"".join(bare), "uint8")
    steps = np.isin(signs, list(b"[{")).astype("int8") - np.isin(signs, list(b"]}"))
    return int(steps[steps != 0].cumsum().max(initial=0))


def read(path: PathLike) -> Config:
    """Every array is read and verified."""
    with hdf5.reading(path) as reader:
        if _KEY not in reader.tree.arrays or not reader.tree.is_ours:
            raise FileError(
                f"{reader.path!r} is HDF5, but no checkpoint. If it holds a model or its weights, "
                "use load_model or model.load_weights."
            )
        reader.check_size(list(reader.tree.arrays.values()))

        def array(key: str) -> np.ndarray:
            return reader.read(reader.tree.arrays[key])

        def decoded(value: Config) -> Any:
            match value:
                case {"@array": key}:
                    return array(key)
                case {"@shards": [key, shape, dtype]}:
                    return stored_shards.Stored(shards, key, shape, dtype)
                case {"@tensor": [dtype, key]}:
                    return as_tensor(array(key), dtype)
                case {"@scalar": [dtype, number]}:
                    return np.array(number, dtype)[()]
                case {"@text": strings}:
                    return np.array(strings, str)
                case {"@tuple": items}:
                    return tuple(items)
                case {"@dict": [keys, items]}:
                    return dict(zip(keys, items, strict=True))
            return value

        text = array(_KEY).tobytes()
        if _depth(text) > 4 * MOST_DEPTH:
            raise FileError(
                f"{reader.path!r} is over the limit of {MOST_DEPTH} levels of nesting, which no "
                "checkpoint that kerasish writes is. Use another copy of the file."
            )
        if _SHARDS in reader.tree.arrays:
            record = json.loads(array(_SHARDS).tobytes())
            shards = stored_shards.Shards(paths.local(path, "A sharded backup"), record)
        return json.loads(text, object_hook=decoded)
