"""Has a torch `DataLoader` read only this process's rows of each batch."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sized
from typing import Any

from kerasish.base import ranks
from kerasish.base.digests import digest
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.data.unread import Portion, Unread, own_draws
from kerasish.tensors import collective_checks, rng


def _torch_data() -> Any:
    return sys.modules["torch.utils.data"]


def _reads_batches(dataset: Any) -> bool:
    if type(dataset) is _torch_data().Subset:
        return _reads_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def can_be_divided(loader: Any) -> bool:
    """A `__getitems__` or another `collate_fn` may pad or mix a batch, and so needs all of it."""
    data, sampler = _torch_data(), loader.batch_sampler
    return (
        type(loader) is data.DataLoader
        and not isinstance(loader.dataset, data.IterableDataset)
        and not _reads_batches(loader.dataset)
        and loader.collate_fn is data.default_collate
        and getattr(loader, "in_order", True)
        and isinstance(sampler.sampler if type(sampler) is data.BatchSampler else sampler, Sized)
    )


class _Keys:
    """A data set whose samples are their keys."""

    def __getitems__(self, keys: Any) -> Any:
        return keys


def _plain(keys: Any) -> list[Any]:
    return [key.item() if getattr(key, "ndim", None) == 0 else key for key in keys]


class _OwnKeys:
    """A batch sampler."""

    def __init__(self, portion: Portion) -> None:
        self.portion = portion
        self.order: list[list[Any]] = []
        self.asked: deque[slice] = deque()  # The rows of each batch that workers are reading.

    def __iter__(self) -> Iterator[list[Any]]:
        self.asked.clear()
        for keys in self.order:
            self.asked.append(rows := self.portion(len(keys)))
            yield keys[rows]


class DividedLoader:
    """A copy of `loader` with another batch sampler, whose workers read ahead as usual."""

    def __init__(self, loader: Any, convert: Callable[[Any], Nest], portion: Portion) -> None:
        self.loader, self.convert, self.own = loader, convert, _OwnKeys(portion)
        self.copy = _copy_of(loader, self.own)

    def _first_order(self, seed: int) -> list[list[Any]]:
        """Rank 0's keys of each batch, by the draws that the loader itself would make."""
        loader = self.loader
        with rng.seeded(seed):
            sampler = loader.batch_sampler
            if not (loader.persistent_workers and self.own.order):  # New workers draw a seed first.
                given = {"batch_sampler": sampler, "generator": loader.generator}
                sampler = _torch_data().DataLoader(_Keys(), collate_fn=list, **given)
            order = list(map(_plain, sampler))
        doing = "the order of a DataLoader"
        if len(set(collective_checks.check(doing, digest(repr(order).encode())))) == 1:
            return order
        warn(
            "The processes' samplers give different batches, so all follow rank 0's. Give each "
            "the whole data and the same seed."
        )
        return collective_checks.check(doing, None if ranks.rank() else order)[0]

    def _load(self, keys: list[Any]) -> Nest:
        with own_draws():
            return self.convert(read(self.loader, [keys])[0])

    def batches(self, seed: int) -> Iterator[Unread]:
        self.own.order = order = self._first_order(seed)
        if not self.loader.num_workers:
            return (Unread(keys, self._load) for keys in order)
        with rng.seeded(seed + 1 + ranks.rank()):  # The workers' seeds.
            loaded = iter(self.copy)
        return (
            Unread(keys, self._load, (self.own.asked.popleft(), self.convert(batch)))
            for keys, batch in zip(order, loaded, strict=True)
        )


def _copy_of(loader: Any, batch_sampler: Any, **changes: Any) -> Any:
    """A loader refuses these as attributes. The copy must not take over its workers."""
    made = copy.copy(loader)
    vars(made).update(changes, batch_sampler=batch_sampler, generator=None, _iterator=None)
    return made


def read(loader: Any, keys: list[list[Any]], **changes: Any) -> list[Any]:
    """These batches. A data set meant for workers may open files that no fork may share."""
    workers = min(loader.num_workers, 1)
    return list(_copy_of(loader, keys, num_workers=workers, persistent_workers=False, **changes))
