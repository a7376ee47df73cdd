"""The names of the columns that a model and its layers were trained on, in a weights file."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from kerasish.base.types import Config
from kerasish.formats import parts
from kerasish.formats.hdf5 import Tree
from kerasish.formats.matching import PATH, Match
from kerasish.tracking.trackable import Trackable, weights_by_path

_KEY = "kerasish_columns"


def _holders(model: Any) -> dict[str, Any]:
    return {path: item for path, item, _ in parts.walk(model) if isinstance(item, Trackable)}


def add_to(tree: Tree, model: Any) -> None:
    entries, weight_paths = [], {variable: path for path, variable in weights_by_path(model)}
    for path, item in _holders(model).items():
        if parts.COLUMNS in vars(item):
            entry = {"path": path, "class": type(item).__name__, "names": vars(item)[parts.COLUMNS]}
            entries.append(entry | {"weight": weight_paths.get(next(iter(item.weights), None))})
    tree.groups[""][_KEY] = json.dumps(entries)


def take_from_config(tree: Tree, config: Callable[[], Config]) -> None:
    """The first files of whole models had the names only in their configs."""
    if tree.is_ours and _KEY not in tree.groups[""]:
        found = config().get(parts.KEY, {}).get("columns", {}).items()
        tree.groups[""][_KEY] = json.dumps([{"path": path, "names": x} for path, x in found])


def _owner(entry: Config, holders: dict[str, Any], result: Match) -> Any:
    """By the weight that it got, since a Dropout more or less changes the positions."""
    if not entry["path"]:
        return None if result.problems else holders[""]
    given = {v for v, a in result.pairs.items() if a.attributes.get(PATH) == entry.get("weight")}
    alike = [
        (path, x)
        for path, x in holders.items()
        if path and type(x).__name__ == entry.get("class", type(x).__name__)
    ]
    by_weight = [x for _, x in alike if x.weights and x.weights[0] in given]
    in_place = [x for path, x in alike if path == entry["path"]]
    if result.problems:
        whole = [x for x in by_weight if result.pairs.keys() >= set(x.weights)]
        return next(iter(whole + [x for x in in_place if x in result.adapted]), None)
    return next(iter(by_weight + in_place), None)


def restore(model: Any, tree: Tree, result: Match) -> Callable[[], None]:
    """The file's names replace the model's own, if it has any. Returns what undoes that."""
    entries = json.loads(tree.groups[""].get(_KEY, "[]"))
    holders = _holders(model) if entries else {}
    found = [(_owner(entry, holders, result), entry["names"]) for entry in entries]
    names = {id(item): parts.as_columns(names) for item, names in found if item is not None}
    changed = [
        x
        for x in holders.values()
        if id(x) in names or not result.problems or (x is model and names)
    ]
    before = [(item, vars(item).get(parts.COLUMNS)) for item in changed]
    _set([(item, names.get(id(item))) for item in changed])
    return partial(_set, before)


def _set(names: list[tuple[Any, Config | None]]) -> None:
    for item, columns in names:
        vars(item).pop(parts.COLUMNS, None)
        vars(item).update({} if columns is None else {parts.COLUMNS: columns})
