"""`CheckpointManager`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.types import PathLike
from kerasish.formats.checkpoint.checkpoint import Checkpoint, last_number, numbered
from kerasish.tensors import collective_checks


class CheckpointManager:
    """Keeps the latest saves of a checkpoint, as "<directory>/<checkpoint_name>-<number>.h5".

    The files' names are its only record, so a new manager goes on where an earlier one stopped.

    Args:
        max_to_keep: How many files stay after a save. None keeps them all.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: PathLike,
        max_to_keep: int | None = None,
        *,
        checkpoint_name: str = "ckpt",
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise checks.refuse(self, "checkpoint", checkpoint, "Checkpoint(model=...)")
        if max_to_keep is not None:
            checks.integer(self, "max_to_keep", max_to_keep, fix="None keeps every file.")
        if not checkpoint_name or os.path.basename(checkpoint_name) != checkpoint_name:
            raise checks.refuse(self, "checkpoint_name", checkpoint_name, "a name with no folder")
        self.checkpoint, self.directory = checkpoint, os.fspath(directory)
        self._max_to_keep = max_to_keep
        self._prefix = os.path.join(self.directory, checkpoint_name)

    @property
    def checkpoints(self) -> list[str]:
        """Their paths, the oldest first."""
        return list(numbered(self._prefix).values())

    @property
    def latest_checkpoint(self) -> str | None:
        return next(reversed(self.checkpoints), None)

    def save(self, checkpoint_number: int | None = None) -> str:
        """Returns the path written. Older files are deleted only once it is whole."""
        collective_checks.write_once(self._prefix, lambda: self._save(checkpoint_number))
        return f"{self._prefix}-{last_number(self._prefix)}.h5"

    def _save(self, number: Any) -> None:
        last = last_number(self._prefix)
        number = last + 1 if number is None else np.asarray(number).tolist()  # A Variable too.
        fix = "The highest number is taken for the latest."
        checks.integer(self, "checkpoint_number", number, least=last, fix=fix)
        self.checkpoint._kerasish_write(f"{self._prefix}-{number}.h5")
        for old in self.checkpoints[: -self._max_to_keep] if self._max_to_keep else ():
            Path(old).unlink(missing_ok=True)
