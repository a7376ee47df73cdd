"""Keras 2's weights layout: a group for each top-level layer, listed in `layer_names`."""

from itertools import zip_longest
from typing import Any

from kerasish.base import naming
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.matching import PATH, Match
from kerasish.tracking.containers import layers_of
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import own_variables, split_holdings, weights_by_path
from kerasish.tracking.variable import Variable

_TOP_LEVEL = "top_level_model_weights"
_PATH_IN_LAYER = "kerasish_path_in_layer"


def root_of(tree: Tree) -> str | None:
    """The prefix of the layers' groups, or None for a file of another layout."""
    for group in "", "model_weights":
        if {"layer_names", "layer_names0"} & tree.groups.get(group, {}).keys():
            return f"{group}/".lstrip("/")
    return None


def _half(owner: Any, trainable: bool, by_keras_3: bool, seen: set[int]) -> list[Variable]:
    """Keras's `trainable_weights` or `non_trainable_weights`.

    Only a Keras 2 model puts its sub-layers' weights before its own.
    """
    if id(owner) in seen or (trainable and not owner.trainable):
        return []
    seen.add(id(owner))
    if hasattr(owner, "_kerasish_graph") and not by_keras_3:
        return owner.trainable_weights if trainable else owner.non_trainable_weights
    own = [variable for _, variable in own_variables(owner._kerasish_holdings())]
    own = [v for v in own if (v.trainable and owner.trainable) == trainable]
    return own + [
        v for part in split_holdings(owner)[0] for v in _half(part, trainable, by_keras_3, seen)
    ]


def _file_order(layer: Any, by_keras_3: bool = False) -> list[Variable]:
    halves = [_half(layer, trainable, by_keras_3, set()) for trainable in (True, False)]
    return unique([*halves[0], *halves[1], *layer.weights])


def _top_level(model: Any) -> list[Variable]:
    in_layers = {variable for layer in layers_of(model) for variable in layer.weights}
    own = set(split_holdings(model)[1])
    return [variable for variable in model.weights if variable in own or variable not in in_layers]


def _link_name(name: str) -> str:
    """HDF5 gives "/" and "." meanings of their own."""
    return name.replace("/", "_").replace("\0", "_") if name.strip(".") else f"_{name}"


def to_tree(model: Any) -> Tree:
    tree, paths = Tree(), {variable: path for path, variable in weights_by_path(model)}
    names: list[str] = []

    def add_group(group: str, owner: Any, variables: list[Variable]) -> None:
        inner = {variable: path for path, variable in weights_by_path(owner)}
        keys: dict[str, None] = {}
        for variable in variables:
            layer_name = _link_name(
                variable.path.removesuffix(variable.name).removesuffix("/") or group
            )
            key = naming.unused_name(f"{layer_name}/{_link_name(variable.name)}:0", keys)
            keys[key] = None
            tree.add(
                f"{group}/{key}",
                variable,
                **{PATH: paths[variable], _PATH_IN_LAYER: inner[variable]},
            )
        tree.groups[group] = {"weight_names": list(keys)}

    add_group(_TOP_LEVEL, model, _top_level(model))
    for layer in layers_of(model):
        names.append(naming.unused_name(_link_name(layer.name), tree.groups))
        add_group(names[-1], layer, _file_order(layer))
    # Readers pick their conversions by these two. This layout and these kernels are that version's.
    tree.groups[""] = {"layer_names": names, "backend": "tensorflow", "keras_version": "2.15.0"}
    return tree


def _names(attributes: dict[str, Any], key: str) -> list[str]:
    """Keras cuts a long list into `key0`, `key1` and so on."""
    if key in attributes:
        return list(attributes[key])
    names, part = [], 0
    while f"{key}{part}" in attributes:
        names += attributes[f"{key}{part}"]
        part += 1
    return names


def _arrays(tree: Tree, group: str) -> list[Array]:
    return [
        tree.arrays[f"{group}/{name}"]
        for name in _names(tree.groups.get(group, {}), "weight_names")
    ]


def needs_conversion(tree: Tree, root: str) -> str | None:
    """Who wrote the file, if its arrays mean something else than today's."""
    attributes = tree.groups[""] | tree.groups[root.rstrip("/")]
    if attributes.get("backend") == "theano":
        return "Keras on Theano"
    return "Keras 1" if str(attributes.get("keras_version", "1")).startswith("1") else None


def match(model: Any, tree: Tree, root: str, by_name: bool) -> Match:
    """By name, or by the order of the layers that have weights."""
    attributes = tree.groups[root.rstrip("/")]
    by_keras_3 = str(attributes.get("keras_version", "")).startswith("3")
    stored = {name: _arrays(tree, root + name) for name in _names(attributes, "layer_names")}
    stored = {name: arrays for name, arrays in stored.items() if arrays}
    layers = [layer for layer in layers_of(model) if layer.weights]
    result = Match()

    def pair(label: str, owner: Any, variables: list[Variable], arrays: list[Array]) -> None:
        if not tree.is_ours or len(variables) != len(arrays):
            return result.pair_in_order(label, variables, arrays)
        wanted = set(variables)
        by_path = {
            path: variable for path, variable in weights_by_path(owner) if variable in wanted
        }
        return result.pair_by_path(by_path, {a.attributes[_PATH_IN_LAYER]: a for a in arrays})

    pairs: Any = zip_longest(layers, stored)
    if by_name:
        keys = [layer.name if layer.name in stored else _link_name(layer.name) for layer in layers]
        pairs = [
            (layer, key if key in stored else None) for layer, key in zip(layers, keys, strict=True)
        ]
        pairs += [(None, name) for name in stored.keys() - set(keys)]
    for layer, name in pairs:
        if name is None:
            result.unpaired.append(f"layer {layer.name!r}: missing from the file")
        elif layer is None:
            result.unpaired.append(f"layer {name!r}: in the file, but not in the model")
        else:
            pair(f"layer {layer.name!r}", layer, _file_order(layer, by_keras_3), stored[name])
    own, arrays = _top_level(model), _arrays(tree, root + _TOP_LEVEL)
    if by_name and bool(own) != bool(arrays):
        result.unpaired.append(
            f"the model's own variables: only the {'model' if own else 'file'} has any"
        )
    else:
        pair("the model's own variables", model, own, arrays)
    return result
