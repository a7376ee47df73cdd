"""The base class of callbacks."""

from typing import Any

from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.types import Config, Logs


class Callback(MayBeBuiltIn, built_in=True):
    """Reacts to the events of `fit`, `evaluate` and `predict`.

    Subclasses override the hooks that they need, and need not call `super().__init__()`.

    `logs` maps names to floats. After a batch they cover the epoch so far. `self.model` is the
    model, and setting `self.model.stop_training = True` ends `fit`. `self.params` has "epochs",
    "steps" and "verbose". `BackupAndRestore` keeps what training changes on a subclass's
    attributes, and always those that `backed_up` names.

    >>> class StopAtTwo(kerasish.callbacks.Callback):
    ...     def on_epoch_end(self, epoch, logs=None):
    ...         self.model.stop_training = epoch == 1
    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> model.fit(x, x, epochs=9, verbose=0, callbacks=[StopAtTwo()]).epoch
    [0, 1]
    """

    backed_up: tuple[str, ...] = ()
    model: Any = None
    params: Any = None
    _kerasish_run_validates = False  # Whether some epoch of this `fit` may log "val_" figures.
    _kerasish_sets_rate = False  # Whether it is there to set `model.optimizer`'s learning rate.
    _kerasish_logs_nan = False  # Whether it is told of the epoch that `TerminateOnNaN` ends.
    _kerasish_logs_steps = False  # Whether it writes to a file in mid-epoch.

    def set_model(self, model: Any) -> None:
        """Sets `self.model`. It runs before the first hook."""
        self.model = model

    def set_params(self, params: Config) -> None:
        """Sets `self.params`, the run's "epochs", "steps" and "verbose", before the first hook."""
        self.params = params

    def state_dict(self) -> Config:
        """What a resumed run needs: numbers, text, None, arrays, and lists and dicts of them."""
        names = [self.backed_up] if isinstance(self.backed_up, str) else self.backed_up
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: Config) -> None:
        """Runs after `on_train_begin`, once or twice."""
        for name, value in state.items():
            setattr(self, name, value)

    def _kerasish_on_train_abort(self) -> None:
        """Called in place of `on_train_end` when an exception ends `fit`."""

    def _kerasish_on_pass_abort(self) -> None:
        """Called in place of `on_test_end` or `on_predict_end` when an exception ends the pass."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Runs once, before the first epoch of `fit`."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Runs after the last epoch, with that one's logs. An error in `fit` skips it."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Runs before each epoch of `fit`. `epoch` counts from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Runs after each epoch and its validation, whose figures start with "val_".

        What it adds to `logs` reaches the later callbacks, and the history.
        """

    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """The older name of `on_train_batch_begin`, which calls it."""

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """The older name of `on_train_batch_end`, which calls it."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Runs before each training step. `batch` counts from 0 in each epoch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Runs after each training step. `logs` covers the epoch so far, not this batch alone."""
        self.on_batch_end(batch, logs)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        """Runs at the start of `evaluate`, and of each validation in `fit`."""

    def on_test_end(self, logs: Logs | None = None) -> None:
        """Runs at the end of `evaluate` or of a validation. The names in `logs` have no "val_"."""

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Runs before each batch of `evaluate` or of a validation. `batch` counts from 0."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Runs after each batch of `evaluate` or of a validation. `logs` covers the pass so far."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """Runs at the start of `predict`."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """Runs at the end of `predict`."""

    def on_predict_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Runs before each batch of `predict`. `batch` counts from 0."""

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Runs after each batch of `predict`. `logs["outputs"]` has that batch's outputs."""


HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))
