"""Keras 2's record of how a graph's layers are called, as Keras 3's `args` and `kwargs`."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from kerasish.base import nest
from kerasish.base.types import Config
from kerasish.formats.legacy.entries import MODELS, built_in, is_tensor, tensor

CONSTANT = "_CONSTANT_VALUE"


def is_reference(value: Any) -> bool:
    """A layer's name, its call's number, its output's number, and maybe keyword arguments."""
    return (
        isinstance(value, list)
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and isinstance(value[1], int)
        and (isinstance(value[2], int) or value[0] == CONSTANT)
    )


def call_of(node: Any, names: Collection[str], keeps_list: bool = False) -> Config:
    """Each input repeats the keyword arguments, among which there may be more tensors."""

    def convert(value: Any) -> Any:
        if not is_reference(value) or not (value[0] in names or value[0] == CONSTANT):
            return value
        return value[2] if value[0] == CONSTANT else tensor(*value[:3])

    references = [leaf for leaf in nest.flatten(node, is_reference) if is_reference(leaf)]
    kwargs = next((leaf[3] for leaf in references if len(leaf) == 4), None) or {}
    if not keeps_list and isinstance(node, list) and len(node) == 1:
        node = node[0]
    first, kwargs = nest.map_leaves(convert, (node, kwargs), is_reference)
    return {"args": [first], "kwargs": kwargs}


def initial_state(entry: Config, call: Config) -> None:
    """A recurrent layer's first states were recorded as more inputs."""
    kinds = [cls.__name__ for cls in getattr(built_in(entry["class_name"]), "__mro__", ())]
    first = call["args"][0]
    if {"RNN", "Bidirectional"} & set(kinds) and isinstance(first, list) and len(first) > 1:
        call["args"], call["kwargs"]["initial_state"] = first[:1], first[1:]


def unset_keywords(entry: Config, call: Config) -> None:
    if built_in(entry["class_name"]) is not None:
        kwargs = {key: value for key, value in call["kwargs"].items() if value is not None}
        call["kwargs"] = kwargs | entry.get("call_with", {})


def histories(entries: list[Config]) -> list[list[Any]]:
    """Every reference in the calls of these layers. Editing one edits the call."""
    leaves = nest.flatten([entry.get("inbound_nodes", []) for entry in entries], is_tensor)
    return [leaf["config"]["keras_history"] for leaf in leaves if is_tensor(leaf)]


def count_nested_calls_from_zero(graph: Config) -> None:
    """Keras 2 counted a nested model's own graph as its call 0, if it had one when saved.

    Keras 3 still does, but only for a Functional, and only among the outputs.
    """
    outputs = nest.flatten(graph["output_layers"], is_reference)
    references = defaultdict(list)
    for history in histories(graph["layers"]) + outputs:
        references[history[0]].append(history)
    nested = [entry for entry in graph["layers"] if entry["class_name"] in MODELS]
    for entry in nested:
        if all(history[1] for history in references[entry["name"]]):
            for history in references[entry["name"]]:
                history[1] -= 1
    graphs = {entry["name"] for entry in nested if entry["class_name"] != "Sequential"}
    for history in outputs:
        history[1] += history[0] in graphs
