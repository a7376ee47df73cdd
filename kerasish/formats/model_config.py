"""A whole model's config, as a file holds it."""

from typing import Any

from kerasish.base import registry
from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.formats import assigned, config_text, parts

# Every layer has these, but Keras's constructors of some refuse them.
_REFUSED_BY_KERAS = {"Discretization": ["trainable"], "Pipeline": ["trainable", "dtype"]}


def model_config(model: Any, with_compile: bool = True, keeps_arrays: bool = False) -> Config:
    """Keras 3's, and beside it how the layers were built and which are frozen."""

    def describe_all() -> Config:
        entry = registry.serialize(model)
        by_hand = assigned.record(model, with_arrays=keeps_arrays)
        return entry | ({parts.BY_HAND: by_hand} if by_hand else {})

    try:
        config = registry.with_sharing(describe_all, keeps_arrays)
    except RecursionError:
        raise config_text.too_deep(describe(model)) from None
    for entry in registry.entries_in(config):
        if entry.get("module") == "keras.layers":
            for argument in _REFUSED_BY_KERAS.get(entry["class_name"], ()):
                entry["config"].pop(argument, None)
    if "build_config" not in config and (built := parts.build_config(model)):
        config["build_config"] = built
    if with_compile and (settings := model.get_compile_config()):
        config["compile_config"] = registry.serialize(settings)
    return config | {parts.KEY: parts.record(model)}
