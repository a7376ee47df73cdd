"""Makes models from configs, and JSON from models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kerasish.base import registry
from kerasish.base.errors import FileError, describe
from kerasish.base.types import Config
from kerasish.formats import config_text, custom_code, parts
from kerasish.formats.model_config import model_config
from kerasish.layers.layer import Layer, family


def to_json(model: Any, **kwargs: Any) -> str:
    return config_text.dump(model_config(model, with_compile=False), describe(model), **kwargs)


def _is_before_keras_3(config: Any) -> bool:
    entries = config if isinstance(config, list) else config.get("layers", ())
    return any("module" not in entry for entry in entries)


@contextmanager
def reading(
    config: Any, class_name: str | None, custom_objects: registry.CustomObjects
) -> Iterator[Config]:
    """For `from_config`. The outermost one upgrades the config and looks for what is missing."""
    from kerasish.formats import legacy  # It also registers names that any config may use.

    with registry.custom_object_scope(custom_objects), registry.restoring_shared() as made:
        if made is None:
            yield config
            return
        if class_name and _is_before_keras_3(config):
            config = legacy.upgrade_config({"class_name": class_name, "config": config})["config"]
        with custom_code.supplied(config, "The config") as config:
            yield config


def build(config: Config, source: str = "The config") -> Any:
    """The uncompiled model that a Keras 3 config describes. `source` is for messages."""
    from kerasish.formats import legacy  # noqa: F401 - For the names that it registers.

    try:
        if not registry.is_config(config):
            raise ValueError("it has no 'class_name' or no 'config'")
        with registry.restoring_shared() as made, custom_code.supplied(config, source) as ready:
            model = family.deserialize(ready)
            if not isinstance(model, Layer):
                raise ValueError(f"it describes {model!r:.80}, not a model")
            parts.build(model, config, list((made or {}).values()))
        parts.restore(model, config)
    except FileError:
        raise
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(f"{source} describes a model that cannot be made: {reason}") from error
    return model
