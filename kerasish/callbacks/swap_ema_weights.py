"""SwapEMAWeights."""

from typing import Any

from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback
from kerasish.optimizers.loss_scale import members


class SwapEMAWeights(Callback, built_in=True):
    """Validates, evaluates and predicts with the moving averages of an optimizer with `use_ema`.

    `fit` ends with the averages, after an early stop too.

    Args:
        swap_on_epoch: The averages are also in the model from the end of each epoch to the start of
            the next, for the callbacks that are listed after this one.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile(kerasish.optimizers.SGD(0.1, use_ema=True), "mse")
    >>> swap = kerasish.callbacks.SwapEMAWeights()
    >>> run = model.fit(x, x, epochs=3, validation_data=(x, x), verbose=0, callbacks=[swap])
    >>> run.history["val_loss"][-1] == model.evaluate(x, x, verbose=0)  # Both of the averages.
    True
    """

    backed_up = "_set_aside", "_until"

    def __init__(self, swap_on_epoch: bool = False) -> None:
        self.swap_on_epoch = swap_on_epoch
        # The weights that training goes on from. The optimizer's averages are never touched, so
        # that `fit` ends with them however it is stopped.
        self._set_aside: list[Any] = []
        self._until: str | None = None  # What ends the swap: "pass" or "epoch".

    def _optimizer(self) -> Any:
        optimizer = getattr(self.model, "optimizer", None)
        if not any(getattr(one, "use_ema", False) for one in (optimizer, *members(optimizer))):
            raise ValueError(
                "SwapEMAWeights needs an optimizer that keeps moving averages. Compile the model "
                "with one, as in Adam(use_ema=True)."
            )
        return optimizer

    def _swap_in(self, until: str) -> None:
        optimizer = self._optimizer()
        if self._until is None and int(optimizer.iterations):  # Before, there are no averages.
            trained = set(self.model.trainable_weights)  # Freezing may reorder these meanwhile.
            self._set_aside = [w.numpy() if w in trained else None for w in self.model.weights]
            self._until = until
            optimizer.finalize_variable_values(self.model.trainable_weights)

    def _swap_back(self, until: str | None) -> None:
        if until is not None and self._until == until:
            for weight, value in zip(self.model.weights, self._set_aside, strict=True):
                if value is not None:
                    weight.assign(value)
            self._set_aside, self._until = [], None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._optimizer()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._swap_back("epoch")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.swap_on_epoch:
            self._swap_in("epoch")

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._set_aside, self._until = [], None

    def _kerasish_on_train_abort(self) -> None:
        self._swap_back(self._until)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._swap_in("pass")

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._swap_back("pass")

    on_predict_begin = on_test_begin
    on_predict_end = _kerasish_on_pass_abort = on_test_end
