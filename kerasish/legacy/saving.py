"""Keras's other path to `utils.legacy`."""

from kerasish.utils.legacy import deserialize_keras_object, serialize_keras_object

__all__ = ["deserialize_keras_object", "serialize_keras_object"]
