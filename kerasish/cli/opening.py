"""The model that a command's arguments name."""

import os
from argparse import Namespace
from pathlib import Path

from kerasish import models


def is_json(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(64).lstrip().startswith((b"{", b'"{'))


def open_model(
    options: Namespace, compile: bool = False, needs_weights: bool = True
) -> models.Model:
    path, written_by = options.model, options.written_by
    if not is_json(path):
        model = models.load_model(path, compile=compile, written_by=written_by)
    elif needs_weights and options.weights is None:
        raise ValueError(f"{path!r} is JSON, which holds no weights. Add --weights FILE.")
    else:
        model = models.model_from_json(Path(path).read_bytes(), written_by=written_by)
    if options.weights is not None:
        model.load_weights(options.weights, written_by=written_by)
    return model
