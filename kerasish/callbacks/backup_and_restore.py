"""BackupAndRestore: its settings and its files. `training/backups.py` says what goes into them."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kerasish.base import checks, ranks
from kerasish.base.atomic import atomic_write, is_path
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config, PathLike
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.model_checkpoint import prepare_folder

# By folder, the calls of `fit` that this process has finished and left no backup of.
_finished: defaultdict[Path, list[str]] = defaultdict(list)
_EARLIER_CALLS = "earlier_calls.txt"


class BackupAndRestore(Callback, built_in=True):
    """Lets a `fit` that was killed go on, bit for bit, when the script is started again.

    Args:
        backup_dir: A folder for this run.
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


class BackupFiles:
    """The files of one call of `fit`.

    Args:
        call: Stands for that call's model, data and epochs.
    """

    def __init__(self, settings: BackupAndRestore, call: str) -> None:
        self.settings, self.call, self.finished = settings, call, _finished[settings._folder]
        self.folder = settings._folder
        prepare_folder(settings, self.folder)
        while self._belong_to_a_later_call():
            if ranks.is_first():
                warn(
                    f"BackupAndRestore: {str(self.folder)!r} holds the backup of a later call of "
                    "fit, which will go on from it once this call has run again. To have this call "
                    f"go on from it instead, delete its {_EARLIER_CALLS!r}."
                )
            self.folder /= "earlier"
        self.latest, self.previous = self.folder / "backup.h5", self.folder / "previous.h5"
        self.is_sound = False  # Whether the latest file may replace the one before.

    def _found(self) -> list[str]:
        paths = self.folder / "backup.h5", self.folder / "previous.h5"
        return [str(path) for path in paths if path.exists()]

    def _belong_to_a_later_call(self) -> bool:
        listed = self.folder / _EARLIER_CALLS
        earlier = listed.read_bytes().split() if self._found() and listed.exists() else []
        return earlier.count(self.call.encode()) > self.finished.count(self.call)

    def read(self, read: Callable[[str], Config]) -> tuple[str, Config] | None:
        """The newest sound backup, with its path."""
        found = self._found()
        if not found and (self.folder / "latest.weights.h5").exists():
            warn(
                f"BackupAndRestore: {str(self.folder)!r} holds a backup that Keras made, which is "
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
            self.is_sound = path == str(self.latest)
            return path, saved
        return None

    def write(self, write: Callable[[Path], None]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.is_sound:
            self._list_earlier_calls()
        elif self.settings.double_checkpoint:
            with suppress(FileNotFoundError):
                os.replace(self.latest, self.previous)
        write(self.latest)
        self.is_sound = True

    def _list_earlier_calls(self) -> None:
        if self.finished:
            with atomic_write(self.folder / _EARLIER_CALLS) as file:
                file.write("\n".join(self.finished).encode())
        else:
            (self.folder / _EARLIER_CALLS).unlink(missing_ok=True)

    def delete(self) -> None:
        """Files that are not its own stay."""
        self.finished.append(self.call)
        if ranks.is_first():
            own = self.previous, self.latest, self.folder / _EARLIER_CALLS
            for path in *self.folder.glob(".backup.h5.*"), *own:
                path.unlink(missing_ok=True)
            with suppress(OSError):
                if self.folder != Path.cwd():
                    self.folder.rmdir()
