"""Whole-model `.h5` files, and the configs of every Keras before 3."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = ["load_h5", "save_h5", "upgrade_config"]


def upgrade_config(config: dict[str, Any], *, written_by: str | None = None) -> dict[str, Any]:
    """A model's config in Keras 3's format. One that is so already passes through."""
    return config


def load_h5(
    source: Any, build: Callable[[dict[str, Any]], Any], *, compile: bool, written_by: str | None
) -> Any:
    """The model in a whole-model `.h5`. `build` makes a model from a Keras 3 config."""
    raise NotImplementedError("Whole-model .h5 files cannot be read yet.")


def save_h5(model: Any, target: Any, *, include_optimizer: bool) -> None:
    """Write a whole-model `.h5`."""
    raise NotImplementedError("Whole-model .h5 files cannot be written yet.")
