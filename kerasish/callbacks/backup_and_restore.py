"""BackupAndRestore's settings. `training/backups.py` does the work."""

import os

from kerasish.base import checks, paths
from kerasish.base.types import PathLike
from kerasish.callbacks.callback import Callback


class BackupAndRestore(Callback, built_in=True):
    """Lets a `fit` that was killed go on, bit for bit, when the script is started again.

    Args:
        backup_dir: A folder for this job alone, or a URL.
        save_freq: How often to back up: "epoch", or a number of steps, counted across epochs.
        double_checkpoint: Also keep the backup before, to use if the latest is damaged.
        delete_checkpoint: Delete the backup when the process ends cleanly. While it is there, the
            same script has nothing left to train, and one with more epochs goes on from it.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> backup = kerasish.callbacks.BackupAndRestore("backup", delete_checkpoint=False)
    >>> model.fit(x, x, epochs=2, verbose=0, callbacks=[backup]).epoch
    [0, 1]
    """

    def __init__(
        self,
        backup_dir: PathLike,
        save_freq: str | int = "epoch",
        double_checkpoint: bool = False,
        delete_checkpoint: bool = True,
    ) -> None:
        if not paths.is_path(backup_dir) or not os.fspath(backup_dir):
            raise checks.refuse(self, "backup_dir", backup_dir, "the path of a folder")
        if save_freq != "epoch":
            checks.integer(self, "save_freq", save_freq, fix="Pass 'epoch' or a number of steps.")
        self.backup_dir, self.save_freq = os.fspath(backup_dir), save_freq
        self.double_checkpoint, self.delete_checkpoint = double_checkpoint, delete_checkpoint
        self._folder = paths.absolute(backup_dir)
