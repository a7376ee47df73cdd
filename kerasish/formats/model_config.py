"""A whole model's config, as a file holds it."""

from typing import Any

from kerasish.base import registry
from kerasish.base.types import Config
from kerasish.formats import parts


def model_config(model: Any, with_compile: bool = True) -> Config:
    """Keras 3's, and beside it how the layers were built and which are frozen."""
    config = registry.with_sharing(lambda: registry.serialize(model))
    if "build_config" not in config and (built := parts.build_config(model)):
        config["build_config"] = built
    if with_compile and (settings := model.get_compile_config()):
        config["compile_config"] = registry.serialize(settings)
    return config | {parts.KEY: parts.record(model)}
