"""Checkpoints: the state of any graph of objects, by attribute path."""

from kerasish.formats.checkpoint.checkpoint import Checkpoint
from kerasish.formats.checkpoint.finding import latest_checkpoint, list_variables, load_variable
from kerasish.formats.checkpoint.manager import CheckpointManager

__all__ = [
    "Checkpoint", "CheckpointManager", "latest_checkpoint", "list_variables", "load_variable",
]  # fmt: skip
