"""The `options` of TensorFlow's calls that save and load."""

from typing import Any

from kerasish.base import checks


class Options:
    """Says that this process reads or writes the files, and keeps custom gradients.

    Both are always so here.

    Args:
        experimental_io_device: None or "/job:localhost".
        experimental_custom_gradients: Only True is accepted.

    >>> kerasish.saved_model.LoadOptions("/job:localhost").experimental_io_device
    '/job:localhost'
    """

    def __init__(
        self, experimental_io_device: str | None = None, experimental_custom_gradients: bool = True
    ) -> None:
        devices = None, "/job:localhost"
        checks.choice(self, "experimental_io_device", experimental_io_device, devices)
        checks.choice(self, "experimental_custom_gradients", experimental_custom_gradients, (True,))
        self.experimental_io_device = experimental_io_device


def check(action: str, options: Any) -> None:
    if options is not None and not isinstance(options, Options):
        raise checks.refuse(action, "options", options, "None, a SaveOptions or a LoadOptions")
