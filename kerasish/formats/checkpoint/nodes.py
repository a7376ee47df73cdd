"""A graph of objects as a checkpoint has it: a node for each, under its shortest path."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.formats import parts
from kerasish.formats.checkpoint import states
from kerasish.formats.checkpoint.document import Named
from kerasish.layers import columns
from kerasish.layers.building import is_layer
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import Layer
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.metrics.totals import TotalsMetric
from kerasish.optimizers.slots import SlotKeeper
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, attributes_of, contents, leaves_by_type, search

VARIABLE, LAYER, HOLDER = "variable", "layer", "holder"


@dataclass(eq=False, repr=False)
class Node:
    path: str
    kind: str
    value: Any = None  # A variable's array, a layer's adapted state, or what `states` gives.
    built: bool = True
    children: dict[str, "Node"] = field(default_factory=dict)
    # For an optimizer: the variables that it was built for, in order, each with its slots by name.
    slots: dict["Node", dict[str, Any]] = field(default_factory=dict)
    columns: Config | None = None  # The names that a layer has learnt.
    live: Any = None  # The object that a restore has matched it to.


def kind_of(item: Any) -> str:
    if isinstance(item, Variable):
        return VARIABLE
    if isinstance(item, Trackable):
        return LAYER
    is_holder = isinstance(item, StateHolder) and not isinstance(item, SlotKeeper)
    return HOLDER if is_holder else type(item).__name__


def is_built(item: Any) -> bool:
    if isinstance(item, TotalsMetric):
        return item._totals_shape is not None
    return not (is_layer(item) or isinstance(item, SlotKeeper)) or bool(item.built)


def with_state(value: Any, path: str, depth: int = 3) -> Iterator[tuple[str, Any]]:
    if isinstance(value, StateHolder | Variable):
        return
    if states.access(value):
        yield path, value
    elif depth and isinstance(value, list | tuple | dict):
        has_any = any(map(states.access, leaves_by_type([value]).values()))
        for key, item in (contents(value) or ()) if has_any else ():
            yield from with_state(item, f"{path}.{key}", depth - 1)


def children_of(item: Any) -> dict[str, Any]:
    if not isinstance(item, StateHolder):
        return {}
    # A graph's inputs are not counted, so that a loaded model has the paths of the one saved.
    graph = [
        x for x in getattr(item, "_kerasish_graph_layers", list)() if type(x) is not InputLayer
    ]
    found = {f"layers.{i}": x for i, x in enumerate(graph)}
    listed = set(map(id, graph))
    for path, held in item._kerasish_holdings():
        if id(held) not in listed and type(held) is not InputLayer:
            found[path] = held
    is_bare = kind_of(item) == HOLDER
    for name, value in attributes_of(item):
        # What is on several attributes may be restored through any of them.
        for path, held in search(value, name, {id(item)}, item) if is_bare else ():
            found.setdefault(path, held)
        if name != "history" or not is_layer(item):  # What the last `fit` left is no state.
            found.update(with_state(value, name))
    if isinstance(item, Layer):
        found |= {f"@metrics.{k}": m for k, m in item._kerasish_state.added_metrics.items()}
    if isinstance(item, SlotKeeper):
        found |= {f"@added.{i}": v for i, v in enumerate(item._kerasish_added)}
    return found


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def walk(root: Any, children: Any = children_of) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each object once, breadth first, with its path and its children."""
    queue, seen = deque([("", root)]), {id(root)}
    while queue:
        path, item = queue.popleft()
        inside = children(item)
        yield path, item, inside
        for name, child in inside.items():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append((joined(path, name), child))


# --- Saving. What a restore still holds for an unbuilt object is saved as if that had been built.


def _awaited(item: Any) -> Node | None:
    if isinstance(item, Node):
        return item
    pending = item._kerasish_ledger.pending if isinstance(item, StateHolder) else ()
    return next((restore.node for restore in pending if hasattr(restore, "node")), None)


def _standing_for(node: Node) -> Any:
    return node if node.live is None else node.live


def _children_to_save(item: Any) -> dict[str, Any]:
    node = _awaited(item)
    if node is None or (node is not item and is_built(item)):
        return children_of(item)
    return {name: _standing_for(x) for name, x in node.children.items()} | children_of(item)


def _key(*steps: str) -> str:
    return "/".join(step.replace("%", "%25").replace("/", "%2F") for step in steps)


def _slots(path: str, item: Any, paths: dict[int, str]) -> Config:
    node = _awaited(item)
    owned = {id(_standing_for(v)): slots for v, slots in node.slots.items()} if node else {}
    if isinstance(item, SlotKeeper):
        for variable, slots in item._kerasish_slots_by_variable().items():
            owned[id(variable)] = slots
    return {
        paths[key]: {n: Named(_key("slots", path, n, paths[key]), v) for n, v in slots.items()}
        for key, slots in owned.items()
        if key in paths
    }


def _value(path: str, item: Any, kind: str) -> Any:
    if kind == VARIABLE:
        return Named(_key("variables", path), item.value if isinstance(item, Node) else item)
    if isinstance(item, Node):
        return item.value
    if isinstance(item, StateHolder):
        return item._kerasish_adapted() if isinstance(item, HasAdaptedState) else None
    get, _ = states.access(item)  # type: ignore[misc]
    return get()


def record(root: StateHolder) -> Config:
    """The nodes as plain data, by path. Fields that have their default are left out."""
    found = list(walk(root, _children_to_save))
    paths = {id(item): path for path, item, _ in found}
    records = {}
    for path, item, inside in found:
        node = _awaited(item)
        kind = item.kind if isinstance(item, Node) else kind_of(item)
        built = (node and node.built) or (node is not item and is_built(item))
        fields = {
            "value": _value(path, item, kind),
            "built": None if built else False,
            "children": {name: paths[id(child)] for name, child in inside.items()} or None,
            "slots": _slots(path, item, paths) or None,
            "columns": (columns.own(item) if is_layer(item) else node and node.columns) or None,
        }
        records[path] = {"kind": kind} | {k: v for k, v in fields.items() if v is not None}
    return records


def trained_but_not_held(root: StateHolder) -> list[str]:
    """The variables that an optimizer in `root` has slots for, and that `record` leaves out."""
    found = [item for _, item, _ in walk(root, _children_to_save)]
    held = set(map(id, found))
    return [
        f"{variable.path}, which {describe(item)} trains"
        for item in found
        if isinstance(item, SlotKeeper)
        for variable in item._kerasish_slots_by_variable()
        if id(variable) not in held
    ]


def from_records(records: Config) -> dict[str, Node]:
    nodes = {
        path: Node(path, fields["kind"], fields.get("value"), fields.get("built", True))
        for path, fields in records.items()
    }
    for path, fields in records.items():
        nodes[path].children = {k: nodes[v] for k, v in fields.get("children", {}).items()}
        nodes[path].slots = {nodes[k]: v for k, v in fields.get("slots", {}).items()}
        nodes[path].columns = parts.as_columns(fields.get("columns", {})) or None
    return nodes
