"""Errors and warnings that several packages raise."""

import os
import sys
import warnings

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class UnknownArgumentError(TypeError, ValueError):
    """An unknown keyword. Python raises TypeError for one and Keras ValueError, so it is both."""


class WrongTypeError(ValueError, TypeError):
    """An argument of the wrong type. Keras raises either base class, depending on the layer."""


class NonFiniteError(FloatingPointError, ValueError):
    """A loss or a gradient is NaN or infinite. It is raised before any weight changes.

    >>> model = Sequential([layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> try:
    ...     model.fit(np.ones((2, 1)), np.full((2, 1), np.nan), verbose=0)
    ... except kerasish.NonFiniteError:
    ...     print("stopped")
    stopped
    """

    # A GPU reports late: the batch that was at fault, and how many steps were skipped after it.
    batch: object = None
    steps_ago = 0


class FileError(ValueError, OSError):
    """A file that cannot be loaded. Keras raises either base class, depending on the fault.

    >>> try:
    ...     _ = open("notes.keras", "w").close(), kerasish.models.load_model("notes.keras")
    ... except kerasish.tensorflow.errors.DataLossError:
    ...     print("not a model")
    not a model
    """


def warn(message: str) -> None:
    """Issues a UserWarning that points at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def describe(owner: object) -> str:
    """How messages name an object: `Dense 'head'`."""
    if isinstance(owner, str):
        return owner
    name = getattr(owner, "name", None)
    return f"{type(owner).__name__} {name!r}" if name else type(owner).__name__
