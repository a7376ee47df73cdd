"""BackupAndRestore: its settings and its files. `training/backups.py` says what goes into them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerasish.base import checks, ranks
from kerasish.base.atomic import is_path
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config, PathLike
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.model_checkpoint import prepare_folder


class BackupAndRestore(Callback):
    """Lets a `fit` that was killed go on, bit for bit, when the script is started again.

    Args:
        backup_dir: A folder for this one call of `fit`.
        save_freq: "epoch", or a number of steps, counted across epochs.
        double_checkpoint: Also keep the backup before, to use if the latest is damaged.
        delete_checkpoint: Delete the backup when `fit` ends. If it is kept, the same `fit` has
            nothing left to do, and one with more epochs goes on from it.
    """

    def __init__(
        self,
        backup_dir: PathLike,
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not is_path(backup_dir) or not os.fspath(backup_dir):
            raise checks.refuse(self, "backup_dir", backup_dir, "the path of a folder")
        if save_freq != "epoch":
            checks.integer(self, "save_freq", save_freq, fix="Pass 'epoch' or a number of steps.")
        self.backup_dir, self.save_freq = os.fspath(backup_dir), save_freq
        self.double_checkpoint, self.delete_checkpoint = double_checkpoint, delete_checkpoint
        self._folder = Path(backup_dir).absolute()
        self._latest, self._previous = self._folder / "backup.h5", self._folder / "previous.h5"
        self._is_sound = False  # Whether the latest file may replace the one before.

    def _kerasish_read(self, read: Callable[[str], Config]) -> tuple[str, Config] | None:
        """The newest sound backup, with its path."""
        prepare_folder(self, self._folder)
        found = [str(path) for path in (self._latest, self._previous) if path.exists()]
        if not found and (self._folder / "latest.weights.h5").exists():
            warn(
                f"BackupAndRestore: {self.backup_dir!r} holds a backup that Keras made, which is "
                "not resumed. To go on from it, use model.load_weights and initial_epoch."
            )
        for path in found:
            try:
                saved = read(path)
            except FileError as error:
                if path == found[-1]:
                    raise FileError(
                        f"BackupAndRestore: {error} To start afresh, delete {path!r}."
                    ) from error
                warn(f"BackupAndRestore goes on from the backup before the latest. {error}")
                continue
            if "run" not in saved:
                raise FileError(f"BackupAndRestore: {path!r} is no backup. Use another folder.")
            self._is_sound = path == str(self._latest)
            return path, saved
        return None

    def _kerasish_write(self, write: Callable[[Path], None]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self.double_checkpoint and self._is_sound:
            with suppress(FileNotFoundError):
                os.replace(self._latest, self._previous)
        write(self._latest)
        self._is_sound = True

    def _kerasish_delete(self) -> None:
        """Files that are not its own stay."""
        if ranks.is_first():
            for path in *self._folder.glob(".backup.h5.*"), self._previous, self._latest:
                path.unlink(missing_ok=True)
            with suppress(OSError):
                if self._folder != Path.cwd():
                    self._folder.rmdir()
