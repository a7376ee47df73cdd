"""The config in a Keras 3 `.h5`, which is today's but for saying where each class is from."""

from typing import Any

from kerasish.base import nest
from kerasish.base.types import Config
from kerasish.formats import op_configs
from kerasish.formats.legacy import keras2
from kerasish.formats.legacy.entries import (
    HOLDS_LAYERS,
    as_built_in,
    as_users,
    built_in,
    is_entry,
    is_users,
)

_OPS = "keras.src.ops.numpy"
_MERGES = "Add", "Subtract", "Multiply", "Maximum", "Minimum", "Average", "Dot"


def is_call(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"args", "kwargs"}


def is_op(entry: Config) -> bool:
    """`Add` may be the layer, which takes a list, or the op, which takes two arguments."""
    name, calls = entry["class_name"], entry.get("inbound_nodes")
    if not calls or op_configs.find(entry | {"module": _OPS}) is None:
        return False
    if name in _MERGES:
        first = next(iter(calls[0]["args"]), None)
        return "inputs" not in calls[0]["kwargs"] and not isinstance(first, list)
    return "trainable" not in entry["config"] and not is_users(name)


def _add_modules(entry: Config) -> None:
    config = entry["config"]
    if "module" in entry or not isinstance(config, dict):
        return
    if is_op(entry):
        entry["module"] = _OPS
        return
    inner = nest.flatten([config.get(key) for key in (*HOLDS_LAYERS, "layers")], is_entry)
    for part in filter(is_entry, inner):
        _add_modules(part)
    if built_in(entry["class_name"]) is None:
        as_users(entry)
    else:
        keras2.dtype(entry)
        keras2.weight_options(entry)
        as_built_in(entry)


def with_modules(root: Config) -> Config:
    root = keras2.decoded(root)
    _add_modules(root)
    return root
