"""`CheckpointManager`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import checks, paths
from kerasish.base.errors import FileError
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
        if not checkpoint_name or paths.as_name(checkpoint_name, directory) != checkpoint_name:
            raise checks.refuse(self, "checkpoint_name", checkpoint_name, "a name with no folder")
        self.checkpoint, self.directory = checkpoint, os.fspath(directory)
        self._max_to_keep = max_to_keep
        self._prefix = paths.join(directory, checkpoint_name)
        if paths.is_url(directory):
            paths.file_system(directory)  # So that a missing driver shows before training.

    def _inside(self, path: str) -> str:
        """The user did not name this file, so it must not be a link to one elsewhere."""
        if not paths.is_url(path):
            folder = os.path.realpath(paths.split(path)[0])
            if not Path(os.path.realpath(path)).is_relative_to(folder):
                raise FileError(
                    f"CheckpointManager: {path!r} is a link that leads out of its folder. Copy the "
                    "file there, or pass its path to Checkpoint.restore yourself."
                )
        return path

    @property
    def checkpoints(self) -> list[str]:
        """Their paths, the oldest first."""
        return list(map(self._inside, numbered(self._prefix).values()))

    @property
    def latest_checkpoint(self) -> str | None:
        return next(map(self._inside, reversed(numbered(self._prefix).values())), None)

    def save(self, checkpoint_number: int | None = None) -> str:
        """Returns the path written. Older files are deleted only once it is whole."""
        collective_checks.write_once(self._prefix, lambda: self._save(checkpoint_number))
        return f"{self._prefix}-{last_number(self._prefix)}.h5"

    def _save(self, number: Any) -> None:
        last = last_number(self._prefix)
        number = last + 1 if number is None else np.asarray(number).tolist()  # A Variable too.
        fix = "The highest number is taken for the latest."
        checks.integer(self, "checkpoint_number", number, least=last, fix=fix)
        self.checkpoint._kerasish_write(self._inside(f"{self._prefix}-{number}.h5"))
        if self._max_to_keep:
            for old in list(numbered(self._prefix).values())[: -self._max_to_keep]:
                paths.remove(old)
