"""Keras 2's weights layout: a group for each top-level layer, listed in `layer_names`."""

from itertools import zip_longest
from typing import Any

from kerasish.base import naming
from kerasish.base.errors import warn
from kerasish.formats import keras2_arrays, keras2_nesting, keras2_order
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.keras_versions import BACKENDS, Writer
from kerasish.formats.matching import PATH, Match
from kerasish.tracking.containers import layers_of
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import split_holdings, weights_by_path
from kerasish.tracking.variable import Variable

_TOP_LEVEL = "top_level_model_weights"
_PATH_IN_LAYER = "kerasish_path_in_layer"
# Notes that a load makes among a tree's attributes. They are in no file.
_SETTLED, SAME_NAMES = "settled backend", "built from this file"
sources = keras2_arrays.sources


def root_of(tree: Tree) -> str | None:
    """The prefix of the layers' groups, or None for a file of another layout."""
    for group in "", "model_weights":
        if {"layer_names", "layer_names0"} & tree.groups.get(group, {}).keys():
            return f"{group}/".lstrip("/")
    return None


def file_order(layer: Any, by_keras_3: bool = False) -> list[Variable]:
    halves = [keras2_order.half(layer, trainable, by_keras_3, set()) for trainable in (True, False)]
    return [v for v in unique([*halves[0], *halves[1], *layer.weights]) if v.lora_role != "factor"]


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
            layer_name = _link_name(variable.short_path.rpartition("/")[0] or group)
            key = naming.unused_name(f"{layer_name}/{_link_name(variable.name)}:0", keys)
            keys[key] = None
            tree.add(
                f"{group}/{key}",
                variable,
                **{PATH: paths[variable], _PATH_IN_LAYER: inner[variable]},
            )
        tree.groups[group] = {"weight_names": list(keys)}

    add_group(_TOP_LEVEL, model, _top_level(model))
    for layer in keras2_order.layers(model):
        names.append(naming.unused_name(_link_name(layer.name), tree.groups))
        add_group(names[-1], layer, file_order(layer))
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


def arrays_in(tree: Tree, group: str) -> list[Array]:
    """Those that the group lists, in its order. A name is never made up from a layer's."""
    names = _names(tree.groups.get(group, {}), "weight_names")
    return [tree.arrays[name[1:] if name[:1] == "/" else f"{group}/{name}"] for name in names]


def _attributes(tree: Tree, root: str) -> dict[str, Any]:
    return tree.groups[""] | tree.groups[root.rstrip("/")]


def settle_backend(tree: Tree, root: str, path: str, written_by: str | None) -> None:
    """Decides whether Theano wrote the file. Keras 1 did not record that."""
    backend = written_by or _attributes(tree, root).get("backend")
    keys = [key for key in tree.arrays if key.startswith(root)]
    if backend is None and keys and writer_of(tree, root).version < (3,):
        has_suffix = any(key.endswith(":0") for key in keys)
        backend, other = BACKENDS[::-1] if has_suffix else BACKENDS
        warn(
            f"{path!r} does not say which backend wrote it. Guessing {backend}, since the names of "
            f"its weights {'end in' if has_suffix else 'lack'} ':0'. Theano's convolution kernels "
            f"are flipped. Pass written_by={backend!r} to confirm, or written_by={other!r}."
        )
    tree.groups[""][_SETTLED] = backend


def writer_of(tree: Tree, root: str) -> Writer:
    attributes = _attributes(tree, root)
    version = attributes.get("keras_version")
    if version is None and any("/kernel" in key or "/moving_mean" in key for key in tree.arrays):
        version = "2"
    return Writer.of(version, attributes.get(_SETTLED, attributes.get("backend")))


def _pair_foreign(result: Match, layer: Any, tree: Tree, group: str, writer: Writer) -> None:
    arrays, names = arrays_in(tree, group), _names(tree.groups[group], "weight_names")
    by_keras_3, parts = writer.version >= (3,), keras2_nesting.leaves(layer)
    shares: Any = {layer: arrays}
    if parts != [layer]:
        variables = file_order(layer, by_keras_3)
        in_order = keras2_nesting.by_kinds(variables, names, arrays)
        shares = (
            keras2_nesting.by_names(parts, names, arrays)
            or keras2_nesting.by_order(parts, variables, in_order, writer)
            or shares
        )
    for part, share in shares.items():
        share = keras2_arrays.converted(part, share, writer)
        result.pair_in_order(f"layer {part.name!r}", file_order(part, by_keras_3), share)


def match(model: Any, tree: Tree, root: str, by_name: bool) -> Match:
    """By name, or by the order of the layers that have weights."""
    attributes, writer = tree.groups[root.rstrip("/")], writer_of(tree, root)
    stored = {name: arrays_in(tree, root + name) for name in _names(attributes, "layer_names")}
    if tree.is_ours:
        stored = {name: [a for a in stored[name] if PATH in a.attributes] for name in stored}
    # Keras 2 keeps a lookup's IDF weights here too. They have come with its config.
    lookups = {x.name for x in layers_of(model) if getattr(x, "output_mode", None) == "tf_idf"}
    stored = {name: arrays for name, arrays in stored.items() if arrays and name not in lookups}
    listed = layers_of(model) if writer.version >= (3,) else keras2_order.layers(model)
    layers = [layer for layer in listed if layer.weights]
    result = Match()

    def pair(label: str, owner: Any, variables: list[Variable], arrays: list[Array]) -> None:
        if not tree.is_ours or len(variables) != len(arrays):
            return result.pair_in_order(label, variables, arrays)
        wanted = set(variables)
        by_path = {
            path: variable for path, variable in weights_by_path(owner) if variable in wanted
        }
        return result.pair_by_path(by_path, {a.attributes[_PATH_IN_LAYER]: a for a in arrays})

    # Early versions ordered a graph's layers otherwise, and a whole model brings its own names.
    trusts_names = writer.version < (2, 1) or attributes.get(SAME_NAMES)
    by_name = by_name or bool(trusts_names and stored.keys() == {layer.name for layer in layers})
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
        elif tree.is_ours:
            pair(f"layer {layer.name!r}", layer, file_order(layer), stored[name])
        else:
            _pair_foreign(result, layer, tree, root + name, writer)
    own, arrays = _top_level(model), arrays_in(tree, root + _TOP_LEVEL)
    if by_name and bool(own) != bool(arrays):
        result.unpaired.append(
            f"the model's own variables: only the {'model' if own else 'file'} has any"
        )
    else:
        pair("the model's own variables", model, own, arrays)
    return result
