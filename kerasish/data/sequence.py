"""A data set that gives its batches by number."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from kerasish.base import checks
from kerasish.base.docstrings import shares_arguments
from kerasish.base.types import Nest

WORKER_ARGUMENTS = "workers", "use_multiprocessing", "max_queue_size"
_HOOKS = "on_epoch_begin", "on_epoch_end"


@shares_arguments
class PyDataset:
    """Subclasses define `__len__` and `__getitem__`, which returns a whole batch.

    A batch is `x`, `(x, y)` or `(x, y, sample_weight)`. In place of `__len__`, it may have a
    `num_batches`, which is None if the batches never end.

    Args:
        workers: With more than one, batches are made ahead on that many threads, and used in order.
        use_multiprocessing: Whether the workers are processes, even if there is only one. Each has
            its own copy of the data set, made anew for each pass.
        max_queue_size: How many batches may be made ahead.

    >>> class Counting(kerasish.utils.PyDataset):
    ...     num_batches = 2
    ...     def __getitem__(self, index):
    ...         return np.full((3, 1), index), np.zeros(3)
    >>> [int(x.sum()) for x, y in Counting()]
    [0, 3]
    """

    # A subclass need not call `super().__init__()`.
    workers, use_multiprocessing, max_queue_size = 1, False, 10

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        self.workers = checks.integer(self, "workers", workers, least=0)
        self.use_multiprocessing = use_multiprocessing
        self.max_queue_size = checks.integer(self, "max_queue_size", max_queue_size)

    def __len__(self) -> int:
        if (count := getattr(self, "num_batches", None)) is not None:
            return count
        raise NotImplementedError(
            f"{type(self).__name__} must define __len__, the number of batches."
        )

    def __getitem__(self, index: int) -> Nest:
        raise NotImplementedError(
            f"{type(self).__name__} must define __getitem__, which returns a batch."
        )

    def __iter__(self) -> Iterator[Nest]:
        indices = itertools.count() if self._kerasish_is_endless() else range(len(self))
        return (self[index] for index in indices)

    def on_epoch_begin(self) -> None:
        """Called before each pass."""

    def on_epoch_end(self) -> None:
        """Called after each pass, which is the time to reshuffle."""

    def _kerasish_skip(self, count: int) -> None:
        """Says that so many batches were read by an interrupted run, or by another process."""

    def _kerasish_users_own(self) -> object:
        return self

    def _kerasish_line_up(self) -> None:
        """Puts the samples in source order, for `predict`, if it knows how."""

    def _kerasish_has_hooks(self) -> bool:
        return any(getattr(type(self), hook) is not getattr(PyDataset, hook) for hook in _HOOKS)

    def _kerasish_is_endless(self) -> bool:
        return type(self).__len__ is PyDataset.__len__ and getattr(self, "num_batches", 0) is None


Sequence = PyDataset


class Wrapped(PyDataset):
    """A `PyDataset` with other settings, or the like from another package, such as Keras."""

    def __init__(self, inner: Any, **settings: Any) -> None:
        own = {name: getattr(inner, name) for name in WORKER_ARGUMENTS if hasattr(inner, name)}
        super().__init__(**own | settings)
        self.inner = inner

    def __len__(self) -> int:
        return len(self.inner) if hasattr(self.inner, "__len__") else self.inner.num_batches

    def __getitem__(self, index: int) -> Nest:
        return self.inner[index]

    def _forward(self, name: str, default: Any, *arguments: Any) -> Any:
        return getattr(self.inner, name)(*arguments) if hasattr(self.inner, name) else default

    def on_epoch_begin(self) -> None:
        self._forward("on_epoch_begin", None)

    def on_epoch_end(self) -> None:
        self._forward("on_epoch_end", None)

    def _kerasish_skip(self, count: int) -> None:
        self._forward("_kerasish_skip", None, count)

    def _kerasish_users_own(self) -> object:
        return self._forward("_kerasish_users_own", self.inner)

    def _kerasish_line_up(self) -> None:
        self._forward("_kerasish_line_up", None)

    def _kerasish_has_hooks(self) -> bool:
        return self._forward("_kerasish_has_hooks", True)

    def _kerasish_is_endless(self) -> bool:
        return self._forward("_kerasish_is_endless", False)


def is_sequence(x: object) -> bool:
    """Whether `x` gives batches by number, as a `PyDataset` does."""
    is_indexed = hasattr(x, "__getitem__") and (hasattr(x, "__len__") or hasattr(x, "num_batches"))
    return is_indexed and (hasattr(x, "on_epoch_end") or not isinstance(x, Iterable))
