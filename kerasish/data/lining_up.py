"""Makes `predict` give a shuffled source's rows in the order that they had before the shuffle."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np

from kerasish.data import frames
from kerasish.data.foreign import is_a
from kerasish.optimizers import optimizer
from kerasish.tensors.convert import as_array

_TORCH_DATA = "torch.utils.data"
_MOST_VALUES_IN_A_ROW = 256  # That are compared. All of them would be a copy of the data.


def unordered(what: str, fix: str) -> ValueError:
    return ValueError(f"predict: {what}, so the predictions would not line up with it. {fix}")


class HandPasses:
    """Scripts read the labels that go with predictions in a pass of their own, before or after."""

    was_shuffled = False  # Whether the last whole one since training was.
    follows_predict = False  # Whether the next is to be in source order.

    def predicts(self, source: str) -> None:
        if self.was_shuffled:
            raise ValueError(
                f"predict: the {source} is shuffled, and has been read through, so labels from "
                "that pass would not line up with the predictions, which come in source order. "
                "Predict on one that does not shuffle (shuffle=False), or predict first."
            )
        self.follows_predict = True

    def was_read(self, was_shuffled: bool) -> None:
        self.was_shuffled, self.follows_predict = was_shuffled, False

    def forget(self) -> None:
        self.was_read(False)


def read_by_hand(items: Iterator[Any], histories: list[HandPasses], lines_up: bool) -> Iterator:
    """A pass during which an optimizer takes steps is for training, and not for labels."""
    before = optimizer.updates
    for item in items:
        if lines_up and optimizer.updates != before:
            for history in histories:
                history.forget()
            raise ValueError(
                "This loop trains on a Dataset that is in source order, since predict has just "
                "read it and its labels have to line up. Predict on one that does not shuffle."
            )
        yield item
    for history in histories:
        history.was_read(not lines_up and optimizer.updates == before)


def _unshuffled_sampler(sampler: Any) -> Any:
    if is_a(sampler, _TORCH_DATA, "BatchSampler") and (
        type(sampler).__iter__ is sys.modules[_TORCH_DATA].BatchSampler.__iter__
    ):
        batches = copy.copy(sampler)
        batches.sampler = _unshuffled_sampler(sampler.sampler)
        return batches
    if is_a(sampler, _TORCH_DATA, "SubsetRandomSampler"):
        return [int(index) for index in sampler.indices]
    if is_a(sampler, _TORCH_DATA, "RandomSampler", "WeightedRandomSampler"):
        count = len(getattr(sampler, "data_source", ()))
        if not sampler.replacement and len(sampler) == count:
            return range(count)
    elif (
        is_a(sampler, _TORCH_DATA, "SequentialSampler")
        or isinstance(sampler, Iterator)
        or not hasattr(sampler, "__len__")
    ):
        return sampler
    elif (rows := _in_order(*(list(islice(sampler, len(sampler))) for _ in "12"))) is not None:
        return rows
    raise unordered(
        f"the DataLoader's {type(sampler).__name__} draws other rows in each pass",
        "Make a DataLoader without it.",
    )


def _in_order(first: list, second: list) -> list | None:
    """From two passes of the user's own sampler. None unless they have the same indices."""
    is_batched = bool(first) and isinstance(first[0], list | np.ndarray)
    flat, again = (list(chain(*one)) if is_batched else one for one in (first, second))
    if flat == again:
        return first
    if (rows := sorted(flat)) != sorted(again):
        return None
    rest = iter(rows)
    return [list(islice(rest, len(batch))) for batch in first] if is_batched else rows


def unshuffled_loader(loader: Any) -> Any:
    if is_a(loader.dataset, _TORCH_DATA, "IterableDataset"):
        return loader
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    ordered = copy.copy(loader)
    # A loader refuses these as attributes. The copy must not take over its workers.
    changes = {"persistent_workers": False, "_iterator": None, "in_order": True}
    vars(ordered).update(changes, **{name: _unshuffled_sampler(getattr(loader, name))})
    return ordered


def refuse_tensorflows_shuffle(dataset: Any) -> None:
    todo = [dataset] if is_a(dataset, "tensorflow.python.data.ops.dataset_ops", "DatasetV2") else []
    while todo:
        if getattr(stage := todo.pop(), "_reshuffle_each_iteration", False):
            raise unordered(
                "the tf.data.Dataset has a new order in each pass",
                "Make it without the shuffle, or with shuffle=False.",
            )
        todo += [] if type(stage).__name__ == "CacheDataset" else stage._inputs()


def _rows(x: Any) -> list | None:
    """Something for each row of `x` that tells it from the others, if it has rows in memory."""
    if isinstance(x, list | tuple):
        return list(x)
    if is_a(x, "torch", "Tensor"):
        x = as_array(x)
    if isinstance(x, np.memmap) or not (isinstance(x, np.ndarray) or frames.is_table(x)):
        return None
    rows = np.asarray(x)
    if not (rows.ndim and rows.size):
        return None
    rows = rows.reshape(len(rows), -1)
    rows = np.ascontiguousarray(rows[:, :: -(-rows.shape[1] // _MOST_VALUES_IN_A_ROW)])
    if rows.dtype.kind == "O":
        return list(map(repr, rows.tolist()))
    return rows.view(f"V{rows[0].nbytes}").ravel().tolist()


def _mark(row: object) -> int:
    try:
        return hash(row)
    except TypeError:
        return id(row)


def _orders_in(holder: object, depth: int = 2) -> dict[str, list]:
    """The rows of each attribute, and of those of the objects that it holds."""
    found = {}
    attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    for name, value in attributes.items():
        if isinstance(value, str | int | float) or callable(value):
            continue
        if (rows := _rows(value)) is not None:
            found[str(name)] = rows
        elif depth > 1:
            found |= {f"{name}.{path}": rows for path, rows in _orders_in(value, depth - 1).items()}
    return found


@contextmanager
def keeping_its_order(holder: object, hook: str) -> Iterator[None]:
    """Only its own code knows which order a data set had before its hooks shuffled it."""
    before = _orders_in(holder)
    yield
    for name, rows in _orders_in(holder).items():
        old, new = (list(map(_mark, one)) for one in (before.get(name, rows), rows))
        if old != new and sorted(old) == sorted(new):
            raise unordered(
                f"{type(holder).__name__}.{hook} gives its {name} a new order",
                "Predict on one that does not shuffle.",
            )
