"""TerminateOnNaN."""

from kerasish.base.errors import NonFiniteError
from kerasish.callbacks.callback import Callback


class TerminatedError(NonFiniteError, RuntimeError):
    """With `raise_error=True`, for which Keras raises a RuntimeError."""


class TerminateOnNaN(Callback, built_in=True):
    """Makes a NaN or infinite loss or gradient end `fit` with a printed line, not an error.

    Either way, the step that met it changes nothing. After a quiet stop, `History` and `CSVLogger`
    have NaN for that epoch, and no other callback is told of its end.

    Args:
        raise_error: Whether to raise after all. The `NonFiniteError` is then also a `RuntimeError`.

    >>> model, x = kerasish.Sequential([layers.Dense(1)]), np.ones((4, 1))
    >>> model.compile("sgd", "mse")
    >>> stop = kerasish.callbacks.TerminateOnNaN()
    >>> model.fit(x, x * 1e30, epochs=5, verbose=0, callbacks=[stop]).history["loss"]
    Training stopped. The loss is NaN or infinite at step 1 of epoch 1/5...
    [nan]
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error
