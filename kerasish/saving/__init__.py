"""Saving and loading whole models."""

from typing import TYPE_CHECKING, Any

from kerasish.base import lazy
from kerasish.base.registry import (
    custom_object_scope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from kerasish.models.saving import load_model, save_model
from kerasish.saving.serialization import deserialize_keras_object, serialize_keras_object

if TYPE_CHECKING:
    from kerasish.saving.file_editor import KerasFileEditor

lazy.offer(__name__, {"file_editor": "KerasFileEditor"})  # It imports h5py.
CustomObjectScope = custom_object_scope

__all__ = [
    "CustomObjectScope", "KerasFileEditor", "custom_object_scope", "deserialize_keras_object",
    "get_custom_objects", "get_registered_name", "get_registered_object", "load_model",
    "load_weights", "register_keras_serializable", "save_model", "save_weights",
    "serialize_keras_object",
]  # fmt: skip


def save_weights(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    max_shard_size: float | None = None,
    **kwargs: Any,
) -> None:
    """The same as `model.save_weights`."""
    model.save_weights(filepath, overwrite, max_shard_size, **kwargs)


def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> Any:
    """The same as `model.load_weights`."""
    return model.load_weights(filepath, skip_mismatch, **kwargs)
