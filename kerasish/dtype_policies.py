"""What layers keep their weights in, and what they compute in. See `docs/performance.md`."""

from typing import Any

from kerasish.base import registry
from kerasish.base.not_offered import QUANTIZED_FORMATS, refusal
from kerasish.base.policies import (
    DTypePolicy,
    DTypePolicyMap,
    FloatDTypePolicy,
    Int4DTypePolicy,
    QuantizedDTypePolicy,
    get,
)
from kerasish.base.types import Config

__all__ = [
    "DTypePolicy",
    "DTypePolicyMap",
    "FloatDTypePolicy",
    "Int4DTypePolicy",
    "QuantizedDTypePolicy",
    "deserialize",
    "get",
    "serialize",
]

AWQDTypePolicy = refusal("AWQDTypePolicy", QUANTIZED_FORMATS)
GPTQDTypePolicy = refusal("GPTQDTypePolicy", QUANTIZED_FORMATS)
QuantizedFloat8DTypePolicy = refusal("QuantizedFloat8DTypePolicy", QUANTIZED_FORMATS)


def serialize(dtype_policy: DTypePolicy) -> Config:
    """Its config, in Keras's format."""
    return registry.serialize(dtype_policy)


def deserialize(config: Any, custom_objects: registry.CustomObjects = None) -> DTypePolicy:
    """The inverse of `serialize`."""
    with registry.custom_object_scope(custom_objects):
        return get(config)
