"""The `options` of TensorFlow's calls that save and load."""

from typing import Any

from kerasish.base import checks


class Options:
    """Says that this process itself reads or writes the files, as it always does here."""

    def __init__(self, experimental_io_device: str | None = None) -> None:
        devices = None, "/job:localhost"
        checks.choice(self, "experimental_io_device", experimental_io_device, devices)
        self.experimental_io_device = experimental_io_device


def check(action: str, options: Any) -> None:
    if options is not None and not isinstance(options, Options):
        raise checks.refuse(action, "options", options, "None, a SaveOptions or a LoadOptions")
