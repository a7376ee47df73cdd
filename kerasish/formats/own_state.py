"""What a class's own `save_own_variables` and `save_assets` keep, in a file of either layout.

Each store's arrays and each asset's bytes are arrays of the file. The root's attribute
`kerasish_own_state` says whose they are. The variables are saved too, whatever a hook does.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import nest, paths
from kerasish.base.built_in import overrides
from kerasish.base.errors import FileError, describe
from kerasish.base.types import Config
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.matching import Match, ranked
from kerasish.tensors.convert import as_array
from kerasish.tracking.containers import layers_of
from kerasish.tracking.saving_hooks import SavingHooks, held_variables
from kerasish.tracking.trackable import Trackable, survey, weights_by_path
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

_INDEX = "kerasish_own_state"
_STORE_HOOKS = "save_own_variables", "load_own_variables"
_ASSET_HOOKS = "save_assets", "load_assets"


def has_store(holder: Any) -> bool:
    return any(overrides(holder, name) for name in _STORE_HOOKS)


def has_assets(holder: Any) -> bool:
    return any(overrides(holder, name) for name in _ASSET_HOOKS)


def _hooked(model: Any, by_name: bool = False) -> dict[str, Any]:
    """By their paths, which with `by_name` start at the name of a top-level layer."""
    roots = [(f"{x.name}/", x) for x in layers_of(model) if by_name] + [("", model)]
    found: dict[int, tuple[str, Any]] = {}
    for start, root in roots:
        for prefix, owner, holdings in survey(root):
            helpers = [(f"{p}.", x) for p, x in holdings if not isinstance(x, Trackable)]
            for path, item in [("", owner), *helpers]:
                found.setdefault(id(item), (start + prefix + path, item))
    for i, item in enumerate(nest.flatten(getattr(model, "_kerasish_compiled_with", None))):
        found.setdefault(id(item), (f"compile.{i}.", item))
    return {
        path: x
        for path, x in found.values()
        if isinstance(x, SavingHooks) and (has_store(x) or has_assets(x))
    }


def _own_weights(holder: Any) -> dict[str, Variable]:
    if not isinstance(holder, Trackable) or not has_store(holder):
        return {}
    held = set(held_variables(holder))
    return {path: variable for path, variable in weights_by_path(holder) if variable in held}


# --- Saving.


def _as_stored(holder: Any, key: str, value: Any) -> Any:
    if isinstance(value, Variable):
        return value
    array = np.asarray(value) if isinstance(value, np.ndarray | str | bytes) else None
    if array is None:
        array = as_array(value) if hasattr(value, "shape") else np.asarray(value)
    if array.dtype == object and all(isinstance(x, str) for x in array.flat):
        array = array.astype(str)
    if array.dtype.kind not in "biufcSU":
        raise TypeError(
            f"{describe(holder)}: save_own_variables put {value!r:.60} under {key!r}, expected an "
            "array of numbers or of text. Write other things as files, in save_assets."
        )
    return array


def _store_of(holder: Any) -> dict[str, Any]:
    given: dict[Any, Any] = {}
    holder.save_own_variables(given)
    store = {str(key): _as_stored(holder, key, value) for key, value in given.items()}
    numbered = {str(i) for i in range(len(held_variables(holder)))}
    if not overrides(holder, "load_own_variables") and store.keys() != numbered:
        raise TypeError(
            f"{describe(holder)}: save_own_variables stores {sorted(store)}, which nothing would "
            "load. Define load_own_variables too."
        )
    return store


def _assets_of(holder: Any) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        holder.save_assets(folder)
        names = paths.files_under(folder, follow_links=True)
        files = {x.replace(os.sep, "/"): np.fromfile(Path(folder, x), "uint8") for x in names}
    if files and not overrides(holder, "load_assets"):
        raise TypeError(
            f"{describe(holder)}: save_assets writes {sorted(files)}, which nothing would load. "
            "Define load_assets too."
        )
    return files


def _make_room(tree: Tree, group: str, store: dict[str, Any]) -> None:
    """Keras hands a layer all of its group, so the variables that are not in the store leave."""
    for key in [key for key in tree.arrays if key.startswith(f"{group}/")]:
        if store.get(key.removeprefix(f"{group}/")) is not tree.arrays[key].values:
            array = tree.arrays.pop(key)
            tree.add(f"kerasish_variables/{key}", array.values, **array.attributes)


def add_to(tree: Tree, model: Any, prefixes: Mapping[int, str]) -> None:
    """`prefixes` has, by id, each layer's place in Keras 3's layout."""
    hooked, index = _hooked(model), []
    names = {id(x): path for path, x in _hooked(model, by_name=True).items()} if hooked else {}
    weight_paths = {v: path for path, v in weights_by_path(model)} if hooked else {}
    for i, (path, holder) in enumerate(hooked.items()):
        prefix = prefixes.get(id(holder), f"{_INDEX}/{i}/")
        entry: Config = {"path": path, "named": names[id(holder)], "prefix": prefix}
        entry |= {"class": type(holder).__name__, "is_layer": isinstance(holder, Trackable)}
        entry["weights"] = {name: weight_paths[v] for name, v in _own_weights(holder).items()}
        if has_store(holder):
            store, entry["store"] = _store_of(holder), {}
            _make_room(tree, f"{prefix}vars", store)
            for n, (key, values) in enumerate(store.items()):
                is_plain = key.strip(".") and not {"/", "\0"} & set(key)
                place = f"{prefix}vars/{key if is_plain else f'kerasish_{n}'}"
                is_text = isinstance(values, np.ndarray) and values.dtype.kind == "U"
                entry["store"][key] = place, is_text
                if place not in tree.arrays:
                    tree.add(place, np.char.encode(values, "utf-8") if is_text else values)
        if has_assets(holder):
            entry["assets"] = {}
            for n, (name, content) in enumerate(_assets_of(holder).items()):
                entry["assets"][name] = place = f"kerasish_assets/{i}/{n}"
                tree.add(place, content)
        index.append(entry)
    if index:
        tree.groups[""][_INDEX] = json.dumps(index)


def _index(tree: Tree) -> list[Config]:
    return json.loads(tree.groups[""].get(_INDEX, "[]"))


def assets_for_keras(tree: Tree) -> dict[str, bytes]:
    """Copies, by their names in an archive."""
    return {
        f"assets/{entry['prefix']}{name}": tree.arrays[key].values.tobytes()
        for entry in _index(tree)
        for name, key in entry.get("assets", {}).items()
    }


# --- Loading.


@dataclass
class Saved:
    """What a file has for one object's hooks. None: the file's writer did not call that hook."""

    store: dict[str, Array] | None = None
    assets: dict[str, Array] | None = None
    text: set[str] = field(default_factory=set)  # The keys of the store that were not bytes.
    awaited: list[Variable] = field(default_factory=list)  # Only the hook can give these values.
    least_weights: int = 0


def match(
    result: Match, model: Any, tree: Tree, by_path: Mapping[str, Array], by_name: bool
) -> tuple[set[str], set[Variable]]:
    """For a file of ours. Returns the weights that are left to hooks: the file's and the model's.

    A hook may make or resize weights, so those are paired here only where they fit.
    """
    hooked, index = _hooked(model, by_name), _index(tree)
    keys: Any = list if by_name else ranked
    entries = dict(zip(keys(e["named" if by_name else "path"] for e in index), index, strict=True))
    theirs, ours = set[str](), set[Variable]()
    for key, holder in zip(keys(hooked), hooked.values(), strict=True):
        entry, is_layer = entries.pop(key, None), isinstance(holder, Trackable)
        if entry is None or not (is_layer or entry["class"] == type(holder).__name__):
            continue
        saved = result.own[holder] = Saved()
        if "assets" in entry:
            saved.assets = {name: tree.arrays[key] for name, key in entry["assets"].items()}
        if "store" in entry:
            saved.store = {name: tree.arrays[key] for name, (key, _) in entry["store"].items()}
            saved.text = {name for name, (_, is_text) in entry["store"].items() if is_text}
        if saved.store is not None and has_store(holder) and not by_name:
            theirs.update(entry["weights"].values())
            saved.least_weights, fit = len(entry["weights"]), Match()
            for name, variable in _own_weights(holder).items():
                ours.add(variable)
                if name in entry["weights"]:
                    fit.pair(name, variable, by_path[entry["weights"][name]])
                saved.awaited += [variable] * (variable not in fit.pairs)
            result.pairs |= fit.pairs
    for entry in entries.values():
        if entry["is_layer"]:
            result.unpaired.append(
                f"what the hooks of {entry['class']} saved at {entry['path'][:-1]!r}: in the file, "
                "but the model has no layer with load_own_variables or load_assets there"
            )
    return theirs, ours


def add_the_rest(result: Match, model: Any) -> None:
    """A layer that the file has nothing for still gets its hook called, with its own store."""
    for holder in _hooked(model).values():
        if isinstance(holder, Trackable) and has_store(holder):
            result.own.setdefault(holder, Saved())


def load_assets(holder: Any, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(os.path.normpath(os.path.join(folder, name)))
            if Path(folder) not in path.parents:
                raise ValueError(f"the asset {name!r} would lie outside its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        holder.load_assets(folder)


@contextmanager
def blaming(holder: Any, path: str) -> Iterator[None]:
    """Or the file would be called damaged."""
    try:
        yield
    except Exception as error:
        raise FileError(
            f"{path!r} does not fit the load_own_variables or load_assets of {describe(holder)}, "
            f"so no weight was changed. {type(error).__name__}: {error}"
        ) from error


def _restore_attributes(holder: Any, before: Config) -> None:
    vars(holder).clear()
    vars(holder).update(before)


def give(holder: Any, saved: Saved, path: str) -> None:
    """Calls the hooks. What they assign, to variables or attributes, a transaction can undo."""
    with blaming(holder, path), Transaction() as changes:
        before = dict(vars(holder))
        changes.on_rollback(lambda: _restore_attributes(holder, before))
        if saved.store is not None:
            store = {key: np.array(array.values) for key, array in saved.store.items()}
            store |= {key: np.char.decode(store[key], "utf-8") for key in saved.text}
            holder.load_own_variables(store)
        elif has_store(holder):
            holder.load_own_variables({k: np.array(x) for k, x in _store_of(holder).items()})
        if saved.assets is not None:
            load_assets(holder, {name: x.values.tobytes() for name, x in saved.assets.items()})
        held = held_variables(holder)
        for variable in saved.awaited:
            if variable in set(held) and variable not in changes.before:
                raise ValueError(f"nothing in the file fits {variable.path} {variable.shape}")
        if len(held) < saved.least_weights:
            raise ValueError(f"the file has {saved.least_weights} weights, the layer {len(held)}")
