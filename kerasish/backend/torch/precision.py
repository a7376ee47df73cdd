"""torch's own mixed precision, for the modules that users bring."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from kerasish.backend.torch.devices import current_device


def library_autocast(dtype: str | None) -> AbstractContextManager[Any]:
    half = None if dtype is None else getattr(torch, dtype)
    # A cached cast would miss an update that comes between two calls.
    return torch.autocast(current_device().type, half, half is not None, cache_enabled=False)
