"""`CheckpointManager`."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from kerasish.base import checks, paths
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import FileError
from kerasish.base.types import PathLike
from kerasish.formats.checkpoint.checkpoint import Checkpoint
from kerasish.formats.checkpoint.finding import last_number, numbered
from kerasish.tensors import collective_checks


@shares_arguments
class CheckpointManager:
    """Keeps the latest saves of a checkpoint, as "<directory>/<checkpoint_name>-<number>.h5".

    The files' names are its only record, so a new manager goes on where an earlier one stopped.

    Args:
        checkpoint: The `Checkpoint` to save and restore.
        directory: A folder or URL, which is made if it is not there.
        max_to_keep: How many files stay after a save. None keeps them all.
        checkpoint_name: The start of each file's name.
        step_counter: A variable that counts steps, for `checkpoint_interval`.
        checkpoint_interval: `save` does nothing until the variable `step_counter` has risen by this
            much since the last one.

    >>> checkpoint = kerasish.Checkpoint(step=kerasish.Variable(0, trainable=False))
    >>> manager = kerasish.CheckpointManager(checkpoint, "run", max_to_keep=2)
    >>> saved = [manager.save() for _ in range(3)]
    >>> [path[-9:] for path in manager.checkpoints]
    ['ckpt-2.h5', 'ckpt-3.h5']
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: PathLike,
        max_to_keep: int | None = None,
        *,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise checks.refuse(self, "checkpoint", checkpoint, "Checkpoint(model=...)")
        if max_to_keep is not None:
            checks.integer(self, "max_to_keep", max_to_keep, fix="None keeps every file.")
        if not checkpoint_name or paths.as_name(checkpoint_name, directory) != checkpoint_name:
            raise checks.refuse(self, "checkpoint_name", checkpoint_name, "a name with no folder")
        self.checkpoint, self.directory = checkpoint, os.fspath(directory)
        if checkpoint_interval is not None and step_counter is None:
            raise checks.refuse(self, "step_counter", None, "a variable, for checkpoint_interval")
        self._max_to_keep, self._interval = max_to_keep, checkpoint_interval
        self._counter, self._last_step = step_counter, -math.inf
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
        """The path with the highest number, or None if there is no file."""
        return next(map(self._inside, reversed(numbered(self._prefix).values())), None)

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint, if there is one, and returns its path."""
        self.checkpoint.restore(path := self.latest_checkpoint)
        if path is not None and self._counter is not None:
            self._last_step = int(np.asarray(self._counter))
        return path

    def save(self, checkpoint_number: int | None = None, check_interval: bool = True) -> str | None:
        """Returns the path written, if any. Older files are deleted only once it is whole."""
        if self._interval is not None:
            step = int(np.asarray(self._counter))
            if step < self._last_step + (max(self._interval, 1) if check_interval else 1):
                return None
            self._last_step = step
        collective_checks.write_once(self._prefix, lambda: self._save(checkpoint_number))
        return f"{self._prefix}-{last_number(self._prefix)}.h5"

    def _save(self, number: Any) -> None:
        last = last_number(self._prefix)
        number = last + 1 if number is None else np.asarray(number).tolist()  # A Variable too.
        fix = "The highest number is taken for the latest."
        checks.integer(self, "checkpoint_number", number, least=last, fix=fix)
        self.checkpoint._kerasish_write(self._inside(f"{self._prefix}-{number}.h5"))
        if self._max_to_keep:
            ours = [path for path in numbered(self._prefix).values() if path.endswith(".h5")]
            for old in ours[: -self._max_to_keep]:
                paths.remove(old)
