"""The training half of the interface, for a backend that records no history."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np


def prepare_training(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "The numpy backend only loads, predicts and evaluates. To train or take gradients, use "
        "torch: unset KERASISH_BACKEND, or call kerasish.backend.set_backend('torch') first."
    )


gradients = detached_alias = branch = history_clock = recorded_at = prepare_training
scale_and_add = adam_update = rmsprop_update = clear_gradient = on_one_core = prepare_training
joint_norm = squares = write_count = prepare_training


def recording(enabled: bool) -> AbstractContextManager[Any]:
    return nullcontext()


def set_differentiable(x: np.ndarray, enabled: bool) -> None:
    """Nothing is differentiable here, so there is nothing to switch."""


def is_of_weight(x: np.ndarray) -> bool:
    return False  # No update changes one, and a user tensor is a copy.


def stop_gradient(x: np.ndarray) -> np.ndarray:
    return x.view()
