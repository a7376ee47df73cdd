"""NumPy has no modules, and cannot run torch's."""

from typing import Any, NoReturn

import numpy as np


def claim(weight: np.ndarray) -> np.ndarray:
    return weight


def module_parts(*args: Any) -> NoReturn:
    raise NotImplementedError(
        "torch modules and parameters need the torch backend. Unset KERASISH_BACKEND, or call "
        "kerasish.backend.set_backend('torch') first."
    )


parameters_behind = taking_plain_tensors = module_parts
is_claimed = is_lazy = make_usable = make_contiguous = observing = unsaved_state = module_parts
switch_module = initializing_in = reinitialized = model_as_module = module_state = module_parts
