"""Vocabularies and bin boundaries in a weights file, in either layout.

Each layer's is JSON in an array of bytes, `kerasish_adapted/<n>`, checksummed like any other array.
Keras does not look there.
"""

import json
from typing import Any

import numpy as np

from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.formats.hdf5 import Array, Reader, Tree
from kerasish.formats.matching import Match, ranked
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.tracking.containers import layers_of
from kerasish.tracking.trackable import descend

_GROUP = "kerasish_adapted"
_BY_POSITION, _BY_NAME = "kerasish_layer", "kerasish_named_layer"


def _layers(model: Any, by_name: bool) -> dict[str, Any]:
    """By their paths, which with `by_name` start at the name of a top-level layer."""
    roots = [(f"{layer.name}/", layer) for layer in layers_of(model)] if by_name else [("", model)]
    paths: dict[Any, str] = {}
    for prefix, root in roots:
        for path, item in descend(root):
            if isinstance(item, HasAdaptedState):
                paths.setdefault(item, f"{prefix}{path}.")
    return {path: layer for layer, path in paths.items()}


def add_to(tree: Tree, model: Any) -> None:
    names = {layer: path for path, layer in _layers(model, by_name=True).items()}
    for i, (path, layer) in enumerate(_layers(model, by_name=False).items()):
        encoded = json.dumps(layer._kerasish_adapted(), separators=(",", ":")).encode()
        places = {_BY_POSITION: path, _BY_NAME: names.get(layer, path)}
        tree.add(f"{_GROUP}/{i}", np.frombuffer(encoded, "uint8"), **places)


def size_in(tree: Tree) -> int:
    """In bytes, of a tree that is to be written."""
    return sum(x.values.nbytes for x in tree.arrays.values() if _BY_POSITION in x.attributes)


def read(reader: Reader) -> dict[Array, Config | None]:
    """Also reads the IDF weights of a file of Keras's. Neither has a size that a model fixes."""
    tree = reader.tree
    ours = [array for array in tree.arrays.values() if _BY_POSITION in array.attributes]
    arrays = ours + [array for key, array in tree.arrays.items() if key.endswith("/idf_weights")]
    reader.check_size(arrays)
    for array in arrays:
        array.values = reader.read(array)
    return {array: json.loads(array.values.tobytes()) for array in ours}


def _misfit(layer: Any, state: Config, keep_own: bool) -> str | None:
    if keep_own and layer._kerasish_adapted() not in (None, state):
        return "it keeps its own adapted state, which differs from the file's"
    try:
        layer._kerasish_check_adapted(state)
    except (KeyError, TypeError) as error:
        return f"the file has the state of another kind of layer ({error})"
    except ValueError as error:
        return str(error).removeprefix(f"{describe(layer)}: ")
    return None


def pair(result: Match, layer: Any, state: Config, keep_own: bool = False) -> None:
    if (problem := _misfit(layer, state, keep_own)) is None:
        result.adapted[layer] = state
    else:
        result.misshapen.append(f"{describe(layer)}: {problem}")


def match(
    result: Match, model: Any, states: dict[Array, Config | None], by_name: bool, keep_own: bool
) -> None:
    """Adds to `result`. With `keep_own`, a layer that was adapted to other data is a mismatch."""
    layers = _layers(model, by_name)
    if not layers or not states:  # Weights fit a model with or without its preprocessing.
        return
    paths = [array.attributes[_BY_NAME if by_name else _BY_POSITION] for array in states]
    keys: Any = list if by_name else ranked
    in_file = dict(zip(keys(paths), zip(paths, states.values(), strict=True), strict=True))
    for key, layer in zip(keys(layers), layers.values(), strict=True):
        if key not in in_file:
            result.unpaired.append(f"adapted state of {describe(layer)}: missing from the file")
        elif (state := in_file.pop(key)[1]) is not None:
            pair(result, layer, state, keep_own)
    for path, _ in in_file.values():
        result.unpaired.append(f"adapted state at {path[:-1]}: in the file, but not in the model")
