"""Random draws."""

from typing import Any

import numpy as np

from kerasish.backend.interface import Sizes
from kerasish.base import host_random


def random_uniform(shape: Sizes, dtype: str, seed: int) -> np.ndarray:
    draws = np.asarray(host_random.generator(seed).random(shape), dtype)
    return np.asarray(np.minimum(draws, 1 - np.finfo(dtype).epsneg))  # Rounding can reach 1.


def random_normal(shape: Sizes, dtype: str, seed: int) -> np.ndarray:
    return np.asarray(host_random.generator(seed).standard_normal(shape), dtype)


def dropout_mask(shape: Sizes, rate: float, dtype: str, seed: int) -> np.ndarray:
    return np.asarray(host_random.kept_units(shape, rate, seed).astype(dtype) * (1 / (1 - rate)))


def seed_library(seed: int) -> None:
    np.random.seed(seed % 2**32)


def library_random_state() -> Any:
    return np.random.get_state()


def set_library_random_state(state: Any) -> None:
    np.random.set_state(state)
