"""A checkpoint's graph of objects, without what only TensorFlow's own classes need."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kerasish.formats.tensorflow import protos

_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_BOOKKEEPING = "keras_api", "save_counter", "_random_generator", "_rng", "signatures"
LISTINGS = "variables", "trainable_variables", "non_trainable_variables", "layers", "metrics"
_OF_LOOKUPS = "token_counts", "token_document_counts", "num_documents"
# An optimizer's slots and counters by their names here, with those before and from Keras 2.11.
_SLOTS = {
    "momentum": "m momentum _momentums momentums _m",
    "velocity": "v rms _velocities _v",
    "norm": "_u",
    "velocity_hat": "vhat _velocity_hats",
    "average_gradient": "mg _average_gradients",
    "accumulator": "accumulator _accumulators",
    "linear": "linear _linears",
    "accumulated_grad": "accum_grad _accumulated_grads",
    "accumulated_delta_var": "accum_var _accumulated_delta_vars",
    "row_means": "_r",
    "column_means": "_c",
    "average": "_model_variables_moving_average",
}
_OUR_SLOT = {theirs: ours for ours, names in _SLOTS.items() for theirs in names.split()}
_COUNTERS = {
    "iter": "_calls", "_iterations": "_calls", "learning_rate": "_rate", "_learning_rate": "_rate",
    "momentum_cache": "_product", "_u_product": "_product", "loss_scale": "loss_scale",
}  # fmt: skip


@dataclass(eq=False, repr=False)
class Saved:
    """An object, a list or a dict. The file does not say which."""

    path: str = ""
    children: dict[str, "Saved"] = field(default_factory=dict)
    all_children: dict[str, "Saved"] = field(default_factory=dict)  # As the file lists them.
    name: str = ""  # Of a variable; in a SavedModel also of a layer.
    value: Any = None  # A variable's.
    table: Any = None  # A table's keys and values.
    adapted: dict[str, "Saved"] = field(default_factory=dict)  # What a layer learnt from data.
    slots: "dict[Saved, dict[str, Saved]] | None" = None  # An optimizer's, by variable.
    has_stray_slots: bool = False  # Whether some slot's variable is in doubt.
    by_name: "dict[str, Saved] | None" = None  # The variables of a file that has no graph.
    twins: dict[str, "Saved"] = field(default_factory=dict)

    def twin(self, name: str, **changes: Any) -> "Saved":
        """Stands for a part of ours for which the file has no object of its own."""
        path = f"{self.path}/{name}".lstrip("/")
        return self.twins.setdefault(name, replace(self, path=path, twins={}, **changes))

    def below(self, but: Collection["Saved"] = ()) -> Iterator["Saved"]:
        """Itself and all that it holds, the nearest first."""
        queue, seen = deque([self]), {self, *but}
        while queue:
            yield (saved := queue.popleft())
            fresh = [child for child in dict.fromkeys(saved.children.values()) if child not in seen]
            seen.update(fresh)
            queue += fresh

    def weights(self, but: Collection["Saved"] = ()) -> list["Saved"]:
        optimizers = [saved for saved in self.below(but) if saved.slots is not None]
        return [saved for saved in self.below({*but, *optimizers}) if saved.value is not None]


def _tidy(saved: Saved) -> None:
    children = saved.all_children = saved.children
    unwanted = [*_BOOKKEEPING, *LISTINGS * ("keras_api" in children)]
    unwanted += ["states"] * ("cell" in children)
    table, summary = children.get("lookup_table", children.get("_table")), children.get("summary")
    if table is not None and table.value is None and all(x[:1] == "_" for x in table.children):
        idf = children.get("idf_weights", children.get("tf_idf_weights"))
        saved.adapted = {"table": table} | ({"idf_weights": idf} if idf else {})
        unwanted += _OF_LOOKUPS
    elif summary is not None and np.ndim(summary.value) == 2 and len(summary.value) == 2:
        saved.adapted = {"summary": summary}
    kept = {k: x for k, x in children.items() if x not in (saved, *saved.adapted.values())}
    saved.children = {name: child for name, child in kept.items() if name not in unwanted}


def _as_optimizer(saved: Saved, slots: list[tuple], named: dict[str, list[Saved]]) -> None:
    """From Keras 2.11, only a slot's name tells its variable, as in "Adam/m/dense/kernel"."""
    for kind in _OUR_SLOT.keys() & saved.children.keys():
        for slot in saved.children[kind].children.values():
            steps = slot.name.split("/", 64)
            ends = ("/".join(steps[i:]) for i in range(1, len(steps)))
            owners = next((named[end] for end in ends if end in named), [])[:64]
            if len(owners) > 1:
                owners = [x for x in owners if x.value.shape == np.shape(slot.value)]
            slots += [(owners[0], kind, slot)] if len(owners) == 1 else []
            saved.has_stray_slots |= len(owners) > 1 or not (owners or steps[2:])
    saved.slots = {}
    for variable, kind, slot in slots:
        if slot.value is not None:
            saved.slots.setdefault(variable, {})[_OUR_SLOT.get(kind, kind)] = slot
    saved.children = {_COUNTERS[k]: x for k, x in saved.children.items() if k in _COUNTERS}


def graph_of(arrays: dict[str, np.ndarray], budget: protos.Budget) -> list[Saved]:
    """The objects by number. The first is the root."""
    if _GRAPH not in arrays:
        named = {key: Saved(key, name=key, value=value) for key, value in arrays.items()}
        return [Saved(by_name=named), *named.values()]
    nodes = protos.parse("trackable_object_graph.TrackableObjectGraph", arrays[_GRAPH].item()).nodes
    budget.spend(1000 * len(nodes))
    graph = [Saved() for _ in nodes]
    for saved, node in zip(graph, nodes, strict=True):
        saved.children = {child.local_name: graph[child.node_id] for child in node.children}
        for attribute in node.attributes:
            if attribute.name == "VARIABLE_VALUE":
                saved.name, saved.value = attribute.full_name, arrays.get(attribute.checkpoint_key)
            elif f"{(key := attribute.checkpoint_key)}-keys" in arrays:
                saved.table = arrays[f"{key}-keys"], arrays[f"{key}-values"]
    for saved in graph:
        _tidy(saved)
    by_name = defaultdict(list)
    for saved in graph[0].below():
        for name, child in saved.children.items():
            if not child.path and child is not graph[0]:
                child.path = f"{saved.path[-200:]}/{name}".lstrip("/")
        if saved.value is not None:
            by_name[saved.name].append(saved)
    for saved, node in zip(graph, nodes, strict=True):
        names = saved.children.keys()
        if node.slot_variables or names >= {"iter", "decay"} or names >= {"_iterations"}:
            slots = [
                (graph[x.original_variable_node_id], x.slot_name, graph[x.slot_variable_node_id])
                for x in node.slot_variables
            ]
            _as_optimizer(saved, slots, by_name)
    return graph
