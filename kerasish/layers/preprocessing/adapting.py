"""What `adapt` reads, and how what it learns gets into files."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.types import Config
from kerasish.data import frames
from kerasish.data.arrays import is_plain_list
from kerasish.layers.preprocessing.values import on_host


class HasAdaptedState:
    """A layer with state that is no weight, since its size is known only from the data."""

    def _kerasish_adapted(self) -> Config | None:
        """That state as JSON's types, or None if it has none yet."""
        raise NotImplementedError

    def _kerasish_check_adapted(self, state: Config) -> None:
        """Raises ValueError, TypeError or KeyError unless it can be restored."""
        raise NotImplementedError

    def _kerasish_restore_adapted(self, state: Config | None) -> None:
        raise NotImplementedError


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", frames.is_table(value)))


def is_one_array(data: Any) -> bool:
    """As opposed to a series of batches, or of rows that differ in length."""
    if not isinstance(data, list | tuple):
        return hasattr(data, "__array__") or isinstance(data, str | bytes) or frames.is_table(data)
    if not data or not _is_column(data[0]):
        return True
    is_pair = isinstance(data[0], tuple) and any(map(_is_column, data[0]))
    lengths = {len(row) for row in data if _is_column(row)}
    return is_plain_list(data) and not is_pair and len(lengths) == 1


def _has_targets(batch: Any) -> bool:
    """Whether it is `(x, y)` or the like. A data loader gives that as a list of tensors."""
    if not isinstance(batch, list | tuple) or not 1 <= len(batch) <= 3:
        return False
    return isinstance(batch, tuple) or any(
        getattr(part, "ndim", frames.is_table(part)) for part in batch
    )


def _batches(layer: object, data: Any) -> Iterator[Any]:
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, Mapping) or not (isinstance(data, Iterable) or is_indexed):
        raise TypeError(
            f"{describe(layer)}: adapt got {type(data).__name__}, expected an array, a list or an "
            "iterable of batches. From a dict of columns, pass the one that this layer gets."
        )
    has_targets, stage = None, getattr(data, "_kerasish_stage", None)
    data = data._kerasish_elements() if stage else data
    for batch in data if isinstance(data, Iterable) else (data[i] for i in range(len(data))):
        batch = stage.headers.as_frames(batch, 1) if stage else batch
        has_targets = _has_targets(batch) if has_targets is None else has_targets
        yield batch[0] if has_targets else batch


def arrays_in(
    layer: object,
    data: Any,
    batch_size: int | None,
    steps: int | None,
    names: list[str] | None = None,
) -> Iterator[np.ndarray]:
    """The arrays that `adapt` learns from.

    Args:
        batch_size: Only says how much of one array a step is.
        names: An empty list. It gets the first frame's names, and later frames are matched to them.
    """

    def as_array(x: Any) -> np.ndarray:
        if names is not None and frames.is_frame(x):
            names[:] = names or frames.names_of(x)
            x = frames.in_order(x, names, "a batch", f"{describe(layer)} is being adapted to")
        return np.atleast_1d(on_host(layer, x))

    rows = 32 if batch_size is None else checks.integer(layer, "batch_size", batch_size)
    steps = None if steps is None else checks.integer(layer, "steps", steps)
    if is_one_array(data):
        batches: Iterable[Any] = [as_array(data)[: steps and steps * rows]]
    else:
        batches = map(as_array, islice(_batches(layer, data), steps))
    is_empty = True
    for array in batches:
        if array.size:
            is_empty = False
            yield array
    if is_empty:
        raise ValueError(
            f"{describe(layer)}: adapt got no data, expected samples. If it is a generator, it "
            "may have been used up."
        )
