"""Objects of any kind to Keras's configs, and back."""

from typing import Any

from kerasish.base import registry


def serialize_keras_object(obj: Any) -> Any:
    """Describes `obj` with dicts, lists and plain values. A built-in function gives its name."""
    return registry.with_sharing(lambda: registry.serialize(obj), keeps_code=True)


def deserialize_keras_object(
    config: Any,
    custom_objects: registry.CustomObjects = None,
    safe_mode: bool | None = None,
    *,
    module_objects: registry.CustomObjects = None,
) -> Any:
    """The inverse of `serialize_keras_object`. Both tables supply what is not built in."""
    known = {**(module_objects or {}), **(custom_objects or {})}
    with registry.custom_object_scope(known), registry.safety(safe_mode):
        if isinstance(config, str):
            return registry.custom_objects().get(config, config)
        if isinstance(config, dict) and "class_name" in config and not registry.module_of(config):
            config = {"config": {}, **config, "module": "keras"}  # So it is sought everywhere.
        return registry.revive(config)
