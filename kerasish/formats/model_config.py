"""A whole model's config, as a file holds it."""

from typing import Any

from kerasish.base import registry
from kerasish.base.types import Config
from kerasish.formats import parts

# Every layer has these, but Keras's constructors of some refuse them.
_REFUSED_BY_KERAS = {"Discretization": ["trainable"], "Pipeline": ["trainable", "dtype"]}


def model_config(model: Any, with_compile: bool = True) -> Config:
    """Keras 3's, and beside it how the layers were built and which are frozen."""
    config = registry.with_sharing(lambda: registry.serialize(model))
    for entry in registry.entries_in(config):
        if entry.get("module") == "keras.layers":
            for argument in _REFUSED_BY_KERAS.get(entry["class_name"], ()):
                entry["config"].pop(argument, None)
    if "build_config" not in config and (built := parts.build_config(model)):
        config["build_config"] = built
    if with_compile and (settings := model.get_compile_config()):
        config["compile_config"] = registry.serialize(settings)
    return config | {parts.KEY: parts.record(model)}
