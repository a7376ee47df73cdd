"""A data set that gives its batches by number."""

from collections import deque
from collections.abc import Iterable, Iterator

from kerasish.base import checks
from kerasish.base.types import Nest


class PyDataset:
    """Subclasses define `__len__` and `__getitem__`, which returns a whole batch.

    A batch is `x`, `(x, y)` or `(x, y, sample_weight)`.

    Args:
        workers: With more than one, batches are made ahead on that many threads, and used in order.
        use_multiprocessing: Also uses threads, so that a data set need not be picklable.
        max_queue_size: How many batches may be made ahead.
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
        raise NotImplementedError(
            f"{type(self).__name__} must define __len__, the number of batches."
        )

    def __getitem__(self, index: int) -> Nest:
        raise NotImplementedError(
            f"{type(self).__name__} must define __getitem__, which returns a batch."
        )

    def __iter__(self) -> Iterator[Nest]:
        return (self[index] for index in range(len(self)))

    def on_epoch_begin(self) -> None:
        """Called before each pass."""

    def on_epoch_end(self) -> None:
        """Called after each pass, which is the time to reshuffle."""

    def _kerasish_skip(self, count: int) -> None:
        """Says that a resumed run leaves out so many batches, which were read before."""


Sequence = PyDataset


def fetch(dataset: PyDataset, indices: Iterable[int], workers: int, ahead: int) -> Iterator[Nest]:
    """The batches at `indices`, in that order."""
    if workers <= 1:
        yield from (dataset[index] for index in indices)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool, waiting = ThreadPoolExecutor(workers), deque()  # type: ignore[var-annotated]
    try:
        for index in indices:
            waiting.append(pool.submit(dataset.__getitem__, index))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
