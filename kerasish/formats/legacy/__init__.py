"""Whole-model `.h5` files, and the configs of every Keras before 3."""

from collections.abc import Callable
from typing import Any

from kerasish.base.types import Config
from kerasish.formats.legacy import activations, op_layer  # Configs may name what they register.
from kerasish.formats.legacy.training import Compiling
from kerasish.formats.legacy.upgrade import upgrade_config

__all__ = ["load_h5", "save_h5", "upgrade_config"]


def load_h5(
    source: Any,
    name: str,
    build: Callable[[Config], Any],
    *,
    compile: Compiling,
    written_by: str | None,
) -> Any:
    """The model in a whole-model `.h5`. `build` makes a model from a Keras 3 config."""
    from kerasish.formats.legacy import files  # It imports h5py.

    return files.load(source, name, build, compile, written_by)


def save_h5(model: Any, target: Any, *, include_optimizer: bool) -> None:
    """Writes a whole model as Keras 2 does, and beside that what Keras 2 has no place for."""
    from kerasish.formats.legacy import files

    files.save(model, target, include_optimizer)
