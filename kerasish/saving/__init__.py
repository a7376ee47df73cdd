"""Saving and loading whole models."""

from typing import Any

from kerasish.base.registry import (
    custom_object_scope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from kerasish.models.saving import load_model, save_model
from kerasish.saving.serialization import deserialize_keras_object, serialize_keras_object

CustomObjectScope = custom_object_scope

__all__ = [
    "CustomObjectScope", "custom_object_scope", "deserialize_keras_object", "get_custom_objects",
    "get_registered_name", "get_registered_object", "load_model", "load_weights",
    "register_keras_serializable", "save_model", "save_weights", "serialize_keras_object",
]  # fmt: skip


def save_weights(model: Any, filepath: Any, overwrite: bool = True) -> None:
    """The same as `model.save_weights`."""
    model.save_weights(filepath, overwrite)


def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
    """The same as `model.load_weights`."""
    model.load_weights(filepath, skip_mismatch, **kwargs)
