"""ProgbarLogger."""

from kerasish.base import checks
from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback
from kerasish.callbacks.progress import Progress, verbosity


class ProgbarLogger(Callback, built_in=True):
    """Prints a run's progress, as its `verbose` says. The run itself then prints none.

    Args:
        count_mode: Keras 2's. Only steps are counted.

    >>> show = kerasish.callbacks.CallbackList([kerasish.callbacks.ProgbarLogger()], verbose=2)
    >>> show.on_epoch_begin(0)
    >>> show.on_epoch_end(0, {"loss": 0.5})
    Epoch 1...loss: 0.5...
    """

    _progress: Progress | None = None
    _is_training = False

    def __init__(self, count_mode: str = "steps") -> None:
        checks.choice(self, "count_mode", count_mode, ("steps",))

    def _begin(self, title: str, epoch: int | None = None) -> None:
        params = self.params or {}
        verbose = verbosity(type(self).__name__, params.get("verbose", 1))
        self._progress = Progress(verbose, title, params.get("steps"), epoch=epoch)

    def _advance(self, logs: Logs | None) -> None:
        if self._progress:
            self._progress.advance(lambda: logs or {})

    def _finish(self, logs: Logs | None) -> None:
        if self._progress:
            self._progress.finish(logs or {})
        self._progress, self._is_training = None, False

    def _kerasish_on_train_abort(self) -> None:
        if self._progress:
            self._progress.close()
        self._progress, self._is_training = None, False

    _kerasish_on_pass_abort = _kerasish_on_train_abort

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._kerasish_on_train_abort()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        total = (self.params or {}).get("epochs")
        self._begin(f"Epoch {epoch + 1}{f'/{total}' if total else ''}", epoch)
        self._is_training = True

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._advance(logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._finish(logs)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        if not self._is_training:
            self._begin("Evaluate")

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if not self._is_training:
            self._advance(logs)

    def on_test_end(self, logs: Logs | None = None) -> None:
        if not self._is_training:
            self._finish(logs)

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        self._begin("Predict")

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._advance({})

    def on_predict_end(self, logs: Logs | None = None) -> None:
        self._finish({})
