"""Keras 3's weights layout: a group for each layer, with its own variables under `vars/`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import naming
from kerasish.base.built_in import is_built_in
from kerasish.formats import adapted_state, keras2_order, own_state, torch_state, unsupported
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.keras_versions import Writer
from kerasish.formats.matching import PATH, Match
from kerasish.layers import TextVectorization
from kerasish.layers.preprocessing.lookup import Lookup
from kerasish.tracking.containers import Container, layers_of
from kerasish.tracking.saving_hooks import held_variables
from kerasish.tracking.trackable import Trackable, weights_by_path
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import attributes_of, contents, search

Groups = list[tuple[str, Trackable]]
WRITER = "written by"  # A note among a tree's attributes, of an archive's `keras_version`.
DEPENDENCIES = "_layer_checkpoint_dependencies"  # Where a graph's layers were before Keras 2.15.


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


def prefixes(model: Trackable) -> dict[int, str]:
    """Where `to_tree` puts each layer, by its id."""
    return {id(owner): prefix for prefix, owner in _groups(model, lambda _: True)}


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


def _present(tree: Tree) -> set[str]:
    """The groups that lead to a layer's. On Windows, some are one name with backslashes."""
    steps = (key.split("/") for key in tree.groups)
    return {"/".join(names[:end]) for names in steps for end in range(len(names) + 1)}


def _groups_of_keras_2(model: Trackable, tree: Tree, backwards: bool) -> Groups:
    """Up to 2.14, it visits attributes in the order of their names, and from 2.15 backwards.

    Its counters leave out a layer that it has met, or in 2.12 and 2.13 go up twice for one with
    weights. So a container's groups of one class go in order to the layers not yet met.
    """
    present, seen, found = _present(tree), set[int](), Groups()
    numbers: dict[str, list[int]] = defaultdict(list)
    for key in present:
        stem, _, number = key.rpartition("_")
        if number.isdecimal() and len(number) < 10:
            numbers[stem].append(int(number))

    def names_for(stem: str) -> Iterator[str]:
        yield from [stem] * (stem in present)
        yield from (f"{stem}_{number}" for number in sorted(numbers[stem]))

    def visit(group: str, owner: Trackable) -> None:
        seen.add(id(owner))
        found.append((prefix := f"{group}/".lstrip("/"), owner))
        attributes = dict(attributes_of(owner))
        if hasattr(owner, "_kerasish_graph"):
            is_early = not backwards and owner._kerasish_graph_layers()  # type: ignore[attr-defined]
            attributes[DEPENDENCIES if is_early else "layers"] = keras2_order.layers(owner)
        for name in sorted(attributes, reverse=backwards):
            value = attributes[name]
            key = next((prefix + x for x in (name, f"_{name}") if prefix + x in present), None)
            key = prefix + "layers" if name == DEPENDENCIES else key
            value = value._kerasish_items if isinstance(value, Container) else value
            if key is not None and isinstance(value, Trackable) and id(value) not in seen:
                visit(key, value)
            elif key is not None and not isinstance(value, Trackable):
                free: dict[str, Iterator[str]] = {}
                for _, item in contents(value) or ():
                    if isinstance(item, Trackable) and id(item) not in seen:
                        stem = f"{key}/{_class_name(item)}"
                        if place := next(free.setdefault(stem, names_for(stem)), None):
                            visit(place, item)

    visit("", model)
    return found


def groups_in(model: Trackable, tree: Tree) -> Groups:
    """Each layer with its prefix in a file that Keras wrote."""
    version = Writer.of(tree.groups[""].get(WRITER), None).version
    if version[0] == 2:
        return _groups_of_keras_2(model, tree, backwards=version >= (2, 15))
    if any(DEPENDENCIES in array.key for array in tree.arrays.values()):
        return _groups_of_keras_2(model, tree, backwards=False)
    groups = list(_groups(model, _present(tree).__contains__))
    has_names = any("name" in attributes for attributes in tree.groups.values())  # Keras 3's.
    if version[0] > 2 or has_names or not _matched(model, tree, groups).problems:
        return groups
    # A bare weights file states no version. It is Keras 2's only if it then fits in one way.
    readings = [_groups_of_keras_2(model, tree, backwards) for backwards in (False, True)]
    fitting = [x for x in readings if not _matched(model, tree, x).problems]
    places = [{id(owner): prefix for prefix, owner in x if owner.weights} for x in fitting]
    return fitting[0] if fitting and places[0] == places[-1] else groups


def _matched(model: Trackable, tree: Tree, groups: Groups) -> Match:
    result, used, located = Match(), set(), set()
    for prefix, owner in groups:
        group = f"{prefix}vars"
        (variables, keyed), arrays = _split(prefix, owner), numbered_arrays(tree, group)
        for key, variable in keyed.items():
            if key in tree.arrays:
                result.pair_in_order(key, [variable], [tree.arrays[key]])
                used.add(tree.arrays[key])
                located.add(variable)
        if own_state.has_store(owner):
            keys = [key for key in tree.arrays if key.startswith(f"{group}/")]
            store = {key[len(group) + 1 :]: tree.arrays[key] for key in keys}
            awaited = [variable for variable in variables if variable.trainable]
            result.own[owner], arrays = own_state.Saved(store, awaited=awaited), [*store.values()]
        else:
            result.pair_in_order(f"{getattr(owner, 'name', prefix)} at {group}", variables, arrays)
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


def match(model: Trackable, tree: Tree, path: str) -> Match:
    """For a file that Keras wrote, which has no paths of ours."""
    groups = groups_in(model, tree)
    for prefix, owner in groups:
        unsupported.refuse_arrays(owner, numbered_arrays(tree, f"{prefix}vars"), path)
    return _matched(model, tree, groups)
