"""TerminateOnNaN."""

from kerasish.callbacks.callback import Callback


class TerminateOnNaN(Callback, built_in=True):
    """Makes a NaN or infinite loss or gradient end `fit` with a printed line, not an error.

    Either way, the step that met it changes nothing.
    """

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error
