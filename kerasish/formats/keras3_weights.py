"""Keras 3's weights layout: a group for each layer, with its own variables under `vars/`."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import naming
from kerasish.base.built_in import is_built_in
from kerasish.formats import adapted_state, torch_state
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.matching import PATH, Match
from kerasish.layers import TextVectorization
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.layers.preprocessing.lookup import Lookup
from kerasish.tracking.containers import Container, layers_of
from kerasish.tracking.trackable import Trackable, own_variables, weights_by_path
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Holding, attributes_of, contents, search


def held_variables(owner: Trackable) -> list[Variable]:
    """What Keras counts as a layer's own variables: those in its containers too."""

    def expanded(holder: Trackable, seen: set[int]) -> Iterator[Holding]:
        for holding in holder._kerasish_holdings():
            if id(holding.item) not in seen:
                seen.add(id(holding.item))
                is_container = isinstance(holding.item, Container)
                yield from expanded(holding.item, seen) if is_container else [holding]

    return [variable for _, variable in own_variables(list(expanded(owner, set())))]


def _class_name(item: object) -> str:
    is_functional = type(item).__name__ in ("Model", "Network") and is_built_in(type(item))
    return "functional" if is_functional else naming.snake_case(type(item).__name__)


def _named(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Trackable]]:
    """In a container, an item is named by its class and a counter. Keys are ignored."""
    if isinstance(value, Container):
        value = value._kerasish_items
    if isinstance(value, Trackable):
        yield name, value
    elif id(value) not in seen and any(search(value, "", set(), name)):
        seen.add(id(value))
        counts: Counter[str] = Counter()
        for _, item in contents(value) or ():
            is_container = isinstance(item, Container) or contents(item) is not None
            stem = "container" if is_container else _class_name(item)
            yield from _named(item, f"{name}/{naming.numbered(stem, counts)}", seen)


def _children(owner: Trackable) -> Iterator[tuple[str, Trackable]]:
    """In the order of Keras's visit: attributes by name, private ones last."""
    attributes = list(attributes_of(owner))
    first: list[tuple[str, Any]] = []
    if hasattr(owner, "_kerasish_graph"):  # A network has `layers` too.
        attributes = [(name, value) for name, value in attributes if name != "layers"]
        is_graph = bool(owner._kerasish_graph_layers())  # type: ignore[attr-defined]
        (first if is_graph else attributes).append(("layers", layers_of(owner)))
        if "layers" in vars(owner):  # The user's own, which may hold more than layers.
            attributes.append(("layers_", vars(owner)["layers"]))
    attributes.sort(key=lambda attribute: (attribute[0].startswith("_"), attribute[0]))
    for name, value in first + attributes:
        yield from _named(value, name, set())


def _groups(model: Trackable, exists: Callable[[str], bool]) -> Iterator[tuple[str, Trackable]]:
    """Each layer with its group's prefix: the first on Keras's visit for which `exists` holds."""
    seen: set[int] = set()
    stack = [("", model)]
    while stack:
        prefix, owner = stack.pop()
        if id(owner) not in seen and exists(prefix.rstrip("/")):
            seen.add(id(owner))
            yield prefix, owner
            stack += reversed([(f"{prefix}{name}/", child) for name, child in _children(owner)])


def _idf_keys(prefix: str, owner: Trackable) -> list[str]:
    """Keras saves a lookup's IDF weights without its vocabulary, and a vectorizer's twice."""
    if not isinstance(owner, Lookup) or owner.output_mode != "tf_idf":
        return []
    groups = ("", "_lookup_layer/") if isinstance(owner, TextVectorization) else ("",)
    return [f"{prefix}{group}vars/idf_weights" for group in groups]


def _match_idf_weights(result: Match, layer: Any, array: Array) -> None:
    state = layer._kerasish_adapted()
    if state is not None:  # Otherwise the layer asks for its vocabulary when it is called.
        padded = array.shape == layer._kerasish_idf_weights().shape
        weights = array.values[: layer.vocabulary_size()] if padded else array.values
        adapted_state.pair(result, layer, state | {"idf_weights": weights.tolist()})


def _split(prefix: str, owner: Trackable) -> tuple[list[Variable], dict[str, Variable]]:
    """The variables that are numbered, and those of torch modules, which have keys."""
    held = held_variables(owner)
    keyed: dict[str, Variable] = dict(torch_state.keyed(prefix, owner))
    in_modules = set(keyed.values())
    return [variable for variable in held if variable not in in_modules], keyed


def to_tree(model: Trackable) -> Tree:
    tree, paths = Tree(), {variable: path for path, variable in weights_by_path(model)}
    for prefix, owner in _groups(model, lambda _: True):
        tree.groups[f"{prefix}vars"] = {"name": str(getattr(owner, "name", ""))}
        numbered, keyed = _split(prefix, owner)
        for i, variable in enumerate(numbered):
            tree.add(f"{prefix}vars/{i}", variable, **{PATH: paths[variable]})
        for variable, key in {variable: key for key, variable in reversed(keyed.items())}.items():
            tree.add(key, variable, **{PATH: paths[variable]})
        for key in _idf_keys(prefix, owner):
            if (weights := owner._kerasish_idf_weights()) is not None:  # type: ignore[attr-defined]
                tree.add(key, weights)
    return tree


def numbered_arrays(tree: Tree, group: str) -> list[Array]:
    arrays: list[Array] = []
    while f"{group}/{len(arrays)}" in tree.arrays:
        arrays.append(tree.arrays[f"{group}/{len(arrays)}"])
    return arrays


def _is_training_state(key: str, tree: Tree) -> bool:
    """Optimizers' and metrics' arrays are never surplus. An optimizer's start with a step count."""
    group = key.rpartition("/")[0]
    first, second = tree.arrays.get(f"{group}/0"), tree.arrays.get(f"{group}/1")
    counts_steps = first is not None and first.shape == () and first.dtype.kind == "i"
    name = str(tree.groups.get(group, {}).get("name", ""))
    looks_it = "opt" in group.lower() or name.startswith(("adam", "sgd", "SGD", "rmsprop"))
    return key.startswith(("optimizer/", "metrics/")) or (
        counts_steps and second is not None and looks_it
    )


def match(model: Trackable, tree: Tree) -> Match:
    """For a file that Keras wrote, which has no paths of ours."""
    result, used, located = Match(), set(), set()
    for prefix, owner in _groups(model, tree.groups.__contains__):
        (variables, keyed), arrays = _split(prefix, owner), numbered_arrays(tree, f"{prefix}vars")
        for key, variable in keyed.items():
            if key in tree.arrays:
                result.pair_in_order(key, [variable], [tree.arrays[key]])
                used.add(tree.arrays[key])
                located.add(variable)
        result.pair_in_order(f"{getattr(owner, 'name', prefix)} at {prefix}vars", variables, arrays)
        used.update(arrays)
        located.update(variables)
        if found := [tree.arrays[key] for key in _idf_keys(prefix, owner) if key in tree.arrays]:
            _match_idf_weights(result, owner, found[0])
            used.update(found)
    for path, variable in weights_by_path(model):
        if variable not in located:
            result.missing(f"{path} ({variable.path})", variable)
    for key, array in tree.arrays.items():
        if array not in used and not _is_training_state(key, tree):
            result.surplus(key, array)
    return result


def with_adapted_state(model: Trackable) -> list[tuple[str, Any]]:
    """The layers that have a vocabulary or bin boundaries, each with its group's prefix."""
    groups = _groups(model, lambda _: True)
    return [(prefix, layer) for prefix, layer in groups if isinstance(layer, HasAdaptedState)]
