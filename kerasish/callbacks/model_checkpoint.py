"""ModelCheckpoint."""

import errno
import os
import shutil
import string
from collections import defaultdict
from contextlib import suppress

from kerasish.base import checks, paths, printing, ranks
from kerasish.base.atomic import atomic_write, check_writable
from kerasish.base.naming import suggest
from kerasish.base.types import Config, Logs, PathLike
from kerasish.callbacks.log_names import with_twins
from kerasish.callbacks.monitor import MonitorCallback

_ANY_NAME = "kerasish-probe"


def _kind(path: str) -> tuple[object, ...]:
    return paths.is_url(path), path.endswith(".weights.h5"), os.path.splitext(path)[1]


def prepare_folder(callback: object, folder: PathLike, name: str = _ANY_NAME) -> None:
    """Makes it, and raises unless the file `name` can be written there."""
    if not ranks.is_first():
        return
    try:
        check_writable(paths.join(folder, name))
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        where = paths.shown(folder if name == _ANY_NAME else paths.join(folder, name))
        reason = (
            "a file is in its folder's place" if error.errno == errno.EEXIST else cause.strerror
        )
        message = f"{type(callback).__name__} cannot write to {where!r}: {reason or cause}."
        if error.errno is None:  # A driver's own error says more.
            error.add_note(message)
            raise
        raise OSError(error.errno, message) from None


class ModelCheckpoint(MonitorCallback, built_in=True):
    """Saves the model, or its weights, as it trains. The path is checked before training starts.

    A value that is put into the path cannot leave its folder: a name such as ".." becomes "_".

    Args:
        filepath: Where to save. It may hold `{epoch}`, counted from 1, log keys, and with a number
            as `save_freq` also `{batch}`, as in "{epoch}-{loss:.2f}.keras". A slash in a value
            becomes "_".
        verbose: 1 prints a line at each save.
        save_best_only: Save only when `monitor` is the best so far.
        save_weights_only: Whether to call `save_weights`, for a name such as "best.weights.h5", in
            place of `save`.
        save_freq: How often to save: "epoch", or a number of batches, counted across epochs.
        initial_value_threshold: With `save_best_only`, the value that the first save has to beat.
        period: Keras 2's way to consider saving only at every so many epochs.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> keep = kerasish.callbacks.ModelCheckpoint("best.keras", "loss", save_best_only=True)
    >>> history = model.fit(x, x, epochs=2, verbose=0, callbacks=[keep])
    >>> kerasish.models.load_model("best.keras").count_params()
    2
    """

    period = 1
    backed_up = ("best", "_batches", "_best_file")

    def __init__(
        self,
        filepath: PathLike,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
        *,
        period: int = 1,
    ) -> None:
        super().__init__(monitor, mode, best=initial_value_threshold)
        self.filepath, self.verbose = os.fspath(filepath), verbose
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.save_freq = (
            save_freq if save_freq == "epoch" else checks.integer(self, "save_freq", save_freq)
        )
        self.period = checks.integer(self, "period", period)
        if self.period > 1 and self.save_freq != "epoch":
            raise checks.refuse(self, "period", period, "1, since save_freq counts batches")
        name = self.filepath.lower()
        if name.endswith(".keras" if save_weights_only else ".weights.h5"):
            fix = "'.weights.h5' goes with save_weights_only=True, and '.keras' with False."
            raise checks.refuse(self, "filepath", self.filepath, "another suffix", fix)
        if self.save_freq != "epoch" and save_best_only and monitor.startswith("val_"):
            raise checks.refuse(
                self, "monitor", monitor, "a training figure, since batches have no validation"
            )
        self._epoch = self._batches = 0  # With save_freq="epoch", the second counts epochs.
        self._best_file: tuple[str, Logs] | None = None  # Its path, and what was filled into that.
        if self.save_freq != "epoch":  # Listening for batches slows each step, so only if needed.
            self.on_train_batch_end = self._count_batch  # type: ignore[method-assign]

    def on_train_begin(self, logs: Logs | None = None) -> None:
        try:
            self.filepath.format_map(defaultdict(float, epoch=1, batch=1))
        except ValueError as error:
            fix = "Write fields as in '{epoch:02d}-{loss:.2f}.keras', and a brace as '{{'."
            expected = f"one that can be filled in ({error})"
            raise checks.refuse(self, "filepath", self.filepath, expected, fix) from None
        except (TypeError, AttributeError):  # A field such as {scores[0]} needs the real figure.
            pass
        fixed = ""  # What comes before the first field.
        for literal, field, _, _ in string.Formatter().parse(paths.resolve(self.filepath)):
            fixed += literal
            if field is not None:
                return prepare_folder(self, paths.split(fixed)[0])
        prepare_folder(self, *paths.split(fixed))

    def load_state_dict(self, state: Config) -> None:
        """A restart's `filepath` may differ, as by a timestamp. It gets the best file so far."""
        super().load_state_dict(state)
        if state.get("_best_file") and self.save_best_only and ranks.is_first():
            old, fields = state["_best_file"]
            with suppress(KeyError, FileNotFoundError):
                path = paths.absolute(paths.fill(self.filepath, fields))
                if path != old and _kind(path) == _kind(old):
                    paths.make_dirs(paths.split(path)[0])
                    with paths.open_read(old) as source, atomic_write(path) as target:
                        shutil.copyfileobj(source, target)
                    self._best_file = path, fields

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def _count_batch(self, batch: int, logs: Logs | None = None) -> None:
        self._batches += 1
        if self._batches % int(self.save_freq) == 0:
            self._save({**(logs or {}), "batch": batch + 1})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.save_freq == "epoch":
            self._epoch, self._batches = epoch, self._batches + 1
            if self._batches % self.period == 0:
                self._save(logs or {})

    def _save(self, logs: Logs) -> None:
        value = self.get_monitor_value(logs) if self.save_best_only else None
        if self.save_best_only and (value is None or not self._is_improvement(value, self.best)):
            return
        fields = with_twins(logs) | {"epoch": self._epoch + 1}
        try:
            path = paths.fill(self.filepath, fields)
        except KeyError as error:
            raise ValueError(
                f"ModelCheckpoint: filepath has {error}, which is not logged. "
                f"{suggest(error.args[0], fields)}"
            ) from None
        if ranks.is_first():
            paths.make_dirs(paths.split(path)[0])
            with ranks.alone():
                (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        if value is not None:
            self.best, path = value, paths.absolute(path)
            self._best_file = (path, fields) if paths.shown(path) == path else None  # No password.
        if self.verbose:
            printing.say(f"Epoch {self._epoch + 1}: saved {paths.shown(path)}")
