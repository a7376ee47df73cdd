"""The base of this package's sources of batches."""

from typing import Any

from kerasish.base import checks
from kerasish.base.docstrings import shares_arguments
from kerasish.data.sequence import Sequence


@shares_arguments
class Batches(Sequence):
    """A `Sequence` that `next` also reads, starting again after the last batch.

    Args:
        batch_size: The samples in a batch. The last may have fewer.
    """

    def __init__(self, batch_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch_size = checks.integer(self, "batch_size", batch_size)
        self.batch_index = 0

    def _rows_of_batch(self, index: int) -> slice:
        count = len(self)
        if not -count <= index < count:
            raise IndexError(f"{type(self).__name__}: got index {index}, but has {count} batches.")
        start = index % count * self.batch_size
        return slice(start, start + self.batch_size)

    def _advance(self) -> int:
        index, self.batch_index = self.batch_index, (self.batch_index + 1) % len(self)
        return index

    def __next__(self) -> Any:
        return self[self._advance()]

    def next(self) -> Any:
        """The next batch, as `next(batches)` gives it."""
        return next(self)

    def reset(self) -> None:
        """Makes `next` start from the first batch."""
        self.batch_index = 0
