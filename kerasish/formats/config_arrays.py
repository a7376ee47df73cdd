"""Large arrays among a config's arguments, such as a `Constant`'s, which go with the weights.

As JSON they would be five times the size, and over a config's limits.
"""

from collections.abc import Iterator

import numpy as np

from kerasish.base import registry
from kerasish.base.types import Config
from kerasish.formats.hdf5 import Reader, Tree

_KEY = "kerasish_array"


def _arrays_in(config: Config) -> Iterator[Config]:
    entries = registry.entries_in(config)
    return (entry["config"] for entry in entries if entry["class_name"] == "__numpy__")


def move_to(tree: Tree, config: Config) -> None:
    for i, inner in enumerate(_arrays_in(config)):
        if isinstance(inner["value"], np.ndarray):
            tree.add(key := f"kerasish_arguments/{i}", inner["value"])
            inner["value"] = {_KEY: key}  # Keras fails on it.


def fetch(reader: Reader, config: Config) -> None:
    stored = [inner for inner in _arrays_in(config) if isinstance(inner["value"], dict)]
    arrays = [reader.tree.arrays[inner["value"][_KEY]] for inner in stored]
    reader.check_size(arrays)
    for inner, array in zip(stored, arrays, strict=True):
        inner["value"] = reader.read(array)
