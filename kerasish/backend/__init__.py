"""Chooses the backend that does the arithmetic. As in Keras, the global settings are here too."""

from importlib.util import find_spec
from typing import Any

from kerasish.backend.interface import Backend
from kerasish.backend.selection import backend, device, set_backend
from kerasish.base.dtypes import floatx, set_floatx, standardize_dtype
from kerasish.base.settings import (
    epsilon,
    image_data_format,
    set_epsilon,
    set_image_data_format,
)


def __getattr__(name: str) -> Any:
    """Keras 2's `K.mean` and its kin. They are built on the whole library, so they load late."""
    # `from kerasish.backend import selection` asks here before it imports the submodule.
    if not name.startswith("_") and find_spec(f"{__name__}.{name}") is None:
        from kerasish import compat

        if name in compat.NAMES:
            return getattr(compat, name)
    raise AttributeError(f"module 'kerasish.backend' has no attribute {name!r}")
