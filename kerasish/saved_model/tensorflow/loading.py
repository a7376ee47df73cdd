"""From a SavedModel's path to a model."""

from collections.abc import Collection
from typing import Any

from kerasish.base import paths
from kerasish.formats import sources
from kerasish.formats.legacy.training import Compiling
from kerasish.saved_model import folder as folders
from kerasish.saved_model.tensorflow import files, keras, layers


def load(directory: str, tags: Collection[str] | None, compile: Compiling | None = None) -> Any:
    """With `compile` True or False, a model of Keras 2's is made of layers."""
    name = paths.shown(directory)
    with folders.on_this_machine(directory) as path, sources.reporting_damage(name):
        try:
            folder = files.read(str(path), name, tags)
            is_keras = compile is not None and isinstance(folder, files.ObjectFolder)
            if is_keras and (metadata := keras.metadata_of(folder)):  # type: ignore[arg-type]
                model = keras.model_of(folder, metadata, compile)  # type: ignore[arg-type]
            else:
                model = layers.model_of(folder, "saved_model")[0]
        except AttributeError as error:  # A value of the wrong kind, in JSON or for an operation.
            raise ValueError(repr(error)) from error
    folder.library.is_loading = False
    return model
