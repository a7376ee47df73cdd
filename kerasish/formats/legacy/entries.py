"""What the steps share. An entry is a dict with a layer's `class_name` and `config`."""

from typing import Any

from kerasish.base import registry
from kerasish.base.built_in import is_built_in
from kerasish.base.types import Config
from kerasish.layers.layer import family

MODELS = "Model", "Functional", "Network", "Container", "Sequential"
HOLDS_LAYERS = "layer", "backward_layer", "cell", "cells", "activation"
MODULES = {
    "initializer": "keras.initializers",
    "regularizer": "keras.regularizers",
    "constraint": "keras.constraints",
}


def is_entry(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("class_name"), str) and "config" in value
    )


def is_users(name: str) -> bool:
    """Whether the user has supplied a class of this name, which may also be a name of Keras's."""
    found = registry.custom_objects().get(name)
    return found is not None and not is_built_in(found)


def built_in(name: str) -> Any:
    """Our layer class of that name, unless the user's takes its place."""
    return None if is_users(name) or name.islower() else family.members.get(name)


def as_built_in(entry: Config) -> Config:
    modules = {"Sequential": "keras", "Functional": "keras.src.models.functional"}
    name = entry["class_name"]
    registered = name if name == "Functional" else None
    entry.update(module=modules.get(name, "keras.layers"), registered_name=registered)
    return entry


def as_users(entry: Config) -> Config:
    """A module that is not Keras's makes a reader look among the custom objects."""
    entry["module"] = entry.get("module") or "__main__"
    return entry


def rename(config: Config, **new_by_old: str) -> None:
    for old in config.keys() & new_by_old.keys():
        config[new_by_old[old]] = config.pop(old)


def drop(config: Config, *keys: str) -> None:
    for key in keys:
        config.pop(key, None)


def tensor(name: str, node: int = 0, index: int = 0) -> Config:
    """Keras 3's reference to an output of a layer."""
    config = {"shape": None, "dtype": None, "keras_history": [name, node, index]}
    return {"class_name": "__keras_tensor__", "config": config}


def is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and value.get("class_name") == "__keras_tensor__"


def op_entry(name: str, function: str, **arguments: Any) -> Config:
    config = {"name": name, "op": function, "arguments": arguments}
    return {"class_name": "TensorFlowOp", "config": config}
