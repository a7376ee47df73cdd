"""Kernels that move elements without changing them."""

from collections.abc import Sequence

import numpy as np

from kerasish.backend.interface import Padding, Sizes
from kerasish.base.context import context

reshape = np.reshape
transpose = np.transpose
concatenate = np.concatenate
stack = np.stack
take_along_axis = np.take_along_axis


def broadcast_to(x: np.ndarray, shape: Sizes) -> np.ndarray:
    return np.broadcast_to(x, shape)


def split(x: np.ndarray, sizes: Sequence[int], axis: int) -> Sequence[np.ndarray]:
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


def index(x: np.ndarray, key: tuple) -> np.ndarray:
    if context.dry_run is not None:
        context.dry_run.note_index(x.shape, key)
    return np.asarray(x[key])


def pad(x: np.ndarray, padding: Padding, value: float) -> np.ndarray:
    return np.pad(x, padding, constant_values=value)


def take_rows(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return table.take(ids, axis=0)
