"""Objects to Keras 2's configs, which name no module, and back."""

from typing import Any

from kerasish.base import checks, nest, registry
from kerasish.saving import serialization

__all__ = ["deserialize_keras_object", "serialize_keras_object"]


def _without_modules(value: Any) -> Any:
    def one(entry: Any) -> Any:
        if not registry.is_config(entry):
            return entry
        if entry["class_name"] == "function":
            return entry["config"]
        name = entry.get("registered_name") or entry["class_name"]
        return {"class_name": name, "config": _without_modules(entry["config"])}

    return nest.map_leaves(one, value, registry.is_config)


def serialize_keras_object(instance: Any) -> Any:
    """`{"class_name": ..., "config": ...}` for an object with `get_config`, else its name."""
    if instance is None or hasattr(instance, "get_config") and not isinstance(instance, type):
        return _without_modules(registry.serialize(instance))
    if not hasattr(instance, "__name__"):
        expected = "a function, or an object with get_config"
        raise checks.refuse("serialize_keras_object", "instance", instance, expected)
    return registry.get_registered_name(instance)


def deserialize_keras_object(
    identifier: Any,
    module_objects: registry.CustomObjects = None,
    custom_objects: registry.CustomObjects = None,
    printable_module_name: str = "object",
) -> Any:
    """The inverse of `serialize_keras_object`. A class's name gives an instance with defaults.

    Args:
        identifier: A config or a name. None and callables come back as they are.
        module_objects: A dict of the classes and functions that the caller's own module offers.
        custom_objects: A dict of the user's classes and functions, by name.
        printable_module_name: What an error calls the thing that is sought.
    """
    if identifier is None or callable(identifier):
        return identifier
    found = serialization.deserialize_keras_object(
        identifier, custom_objects, module_objects=module_objects
    )
    if isinstance(found, str) or not isinstance(identifier, str | dict):
        raise ValueError(
            f"Unknown {printable_module_name} {identifier!r}. Pass it in custom_objects."
        )
    return found() if isinstance(found, type) else found
