"""The model that a command's arguments name."""

from argparse import Namespace

from kerasish import models
from kerasish.base import paths
from kerasish.formats.legacy.training import Compiling
from kerasish.models import saving


def is_json(path: str) -> bool:
    if not paths.is_file(path):
        return False
    is_named = path.lower().endswith(".json")  # Then the parser says what is wrong with it.
    return is_named or paths.read_bytes(path, 64).lstrip().startswith((b"{", b'"{'))


def open_model(
    options: Namespace, compile: Compiling = False, needs_weights: bool = True
) -> models.Model:
    path, written_by = options.model, options.written_by
    if not is_json(path):
        model = saving.load(path, compile, written_by)
    elif needs_weights and options.weights is None:
        raise ValueError(
            f"{paths.shown(path)!r} is JSON, which holds no weights. Add --weights FILE."
        )
    else:
        model = models.model_from_json(paths.read_bytes(path), written_by=written_by)
    if options.weights is not None:
        model.load_weights(options.weights, written_by=written_by)
    return model
