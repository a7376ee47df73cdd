"""A tree as a `.safetensors` file, in which each weight goes by its path among the attributes."""

import json
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from kerasish.base import extras
from kerasish.base.atomic import write_bytes
from kerasish.base.errors import FileError
from kerasish.formats import hdf5, lora_state, sources
from kerasish.formats.matching import PATH

SUFFIX = ".safetensors"
_TREE = "kerasish_tree"  # In the metadata: the groups, and each array's place and attributes.
_KINDS = {"F": "<f", "I": "<i", "U": "<u", "C": "<c"}


def _package() -> Any:
    extras.require("safetensors.numpy", "safetensors", f"A {SUFFIX} file")
    return extras.require("safetensors", "safetensors", f"A {SUFFIX} file")


def write(target: Any, tree: hdf5.Tree, to_array: Callable[[Any], Any]) -> None:
    package, tensors, entries = _package(), {}, {}
    for key, array in tree.arrays.items():
        if not key.startswith(f"{lora_state.KEY}/"):  # Other readers want each weight once.
            name, values = array.attributes.get(PATH, key), to_array(array.values)
            values = np.asarray(values, order="C")
            attributes = array.attributes | {hdf5.CHECKSUM: hdf5.checksum(values)}
            width = values.itemsize if values.dtype.kind == "S" else None  # The format has no text.
            tensors[name] = values[..., None].view("uint8") if width else values
            entries[key] = name, width, attributes
    described = json.dumps({"groups": tree.groups, "arrays": entries}, default=np.ndarray.tolist)
    metadata = {_TREE: described, hdf5.VERSION: str(hdf5.FORMAT_VERSION)}
    write_bytes(target, package.numpy.save(tensors, metadata))


def is_one(stream: BinaryIO) -> bool:
    """It starts with the length of its header, which is JSON."""
    stream.seek(0)
    head = stream.read(10)
    return head[4:9] == b"\0\0\0\0{"


def _values(name: str, path: str, tensor: dict[str, Any]) -> np.ndarray:
    code, data = tensor["dtype"], tensor["data"]
    if code == "BF16":  # The upper half of a float32.
        flat = (np.frombuffer(data, "<u2").astype("uint32") << 16).view("float32")
    elif code == "BOOL":
        flat = np.frombuffer(data, "bool")
    elif code[1:].isdecimal() and int(code[1:]) >= 8:
        flat = np.frombuffer(data, f"{_KINDS[code[0]]}{int(code[1:]) // 8}")
    else:
        raise FileError(f"{path!r} has {name!r} as {code}, expected floats of 16 bits or more.")
    return flat.reshape(tensor["shape"])


class Reader(hdf5.Reader):
    """A file that another program wrote is matched by its names alone."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        package = _package()
        with sources.reporting_damage(path):
            stream.seek(0)
            content = stream.read()
            try:
                tensors = {k: _values(k, path, x) for k, x in package.deserialize(content)}
            except package.SafetensorError as error:
                raise ValueError(str(error)) from error
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            metadata = header.get("__metadata__") or {}
            plain = {name: (name, None, {PATH: name}) for name in tensors}
            described = json.loads(metadata.get(_TREE, "0")) or {"arrays": plain}
            self.path, self.size = path, len(content)
            self.tree = hdf5.Tree(described.get("groups", {"": {}, "vars": {}}))
            self.tree.groups[""][hdf5.VERSION] = int(metadata.get(hdf5.VERSION, 1))
            hdf5.check_version(path, self.tree.groups[""])
            self.values: dict[str, np.ndarray] = {}
            for key, (name, width, attributes) in described["arrays"].items():
                values = tensors[name].view(f"S{width}")[..., 0] if width else tensors[name]
                if attributes.get(hdf5.CHECKSUM) not in (None, hdf5.checksum(values)):
                    raise ValueError(f"{name!r} fails its checksum")
                self.tree.arrays[key] = hdf5.Array(key, values.shape, values.dtype, attributes)
                self.values[key] = values

    def read(self, array: hdf5.Array, into: np.ndarray | None = None) -> np.ndarray:
        if into is not None:
            into[...] = self.values[array.key]
        return self.values[array.key]
