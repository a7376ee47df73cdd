"""This backend records no history, so a loop or a defined operator is its forward pass."""

from typing import Any

import numpy as np

from kerasish.backend import swap_file
from kerasish.backend.history import Fetch, Tensors
from kerasish.backend.numpy.no_training import prepare_training


def is_recording() -> bool:
    return False


def is_differentiable(x: Any) -> bool:
    return False


def with_gradient(outputs: Tensors, *unused: Any) -> Tensors:
    return outputs


def swapped_out(x: np.ndarray) -> Fetch:
    shape, dtype = x.shape, x.dtype
    read = swap_file.store(x.flatten().view("uint8").data)

    def fetch() -> np.ndarray:
        array = np.empty(shape, dtype)
        read(array.reshape(-1).view("uint8").data)
        return array

    return fetch


comes_from = alias_of_weight = lazily_differentiable = replay = prepare_training
compact_pack_hook = saved_tensors_hooks = current_pack_hook = prepare_training
