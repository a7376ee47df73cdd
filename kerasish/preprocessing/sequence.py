"""Padding, windows over a series, and skip-grams."""

import random
from collections import abc
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.docstrings import shares_arguments
from kerasish.data import frames
from kerasish.data.dataset.headers import Headers
from kerasish.data.lining_up import unordered
from kerasish.preprocessing.batches import Batches
from kerasish.tensors.convert import as_array
from kerasish.utils.numerical import pad_sequences
from kerasish.utils.slicing import timeseries_dataset_from_array

__all__ = [
    "TimeseriesGenerator", "make_sampling_table", "pad_sequences", "skipgrams",
    "timeseries_dataset_from_array",
]  # fmt: skip


@shares_arguments
class TimeseriesGenerator(Batches):
    """Batches of windows `data[i - length : i]`, each with the target `targets[i]`.

    Args:
        data: An array or a table, with a row for each step in time.
        targets: As many rows as `data` has.
        length: How many rows a window spans.
        sampling_rate: The distance between the steps of a window.
        stride: The distance between two windows.
        start_index: The first row to use.
        end_index: The last row to use.
        shuffle: Whether to draw the windows at random, with replacement.
        reverse: Whether a window runs backwards in time.

    >>> series = np.arange(4)
    >>> windows, targets = kerasish.preprocessing.sequence.TimeseriesGenerator(series, series, 2)[0]
    >>> windows.tolist(), targets.tolist()
    ([[0, 1], [1, 2]], [2, 3])
    """

    def __init__(
        self,
        data: Any,
        targets: Any,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size, **kwargs)
        self._kerasish_headers = Headers.by_position((data, targets))
        self.data, self.targets = (
            frames.to_array(x, "the data") if frames.is_table(x) else as_array(x)
            for x in (data, targets)
        )
        if len(self.data) != len(self.targets):
            raise ValueError(
                f"TimeseriesGenerator: got {len(self.data)} rows of data and {len(self.targets)} "
                "of targets, expected a target for each row."
            )
        self.length = checks.integer(self, "length", length)
        self.sampling_rate = checks.integer(self, "sampling_rate", sampling_rate)
        self.stride = checks.integer(self, "stride", stride)
        # As in Keras, the attribute is the row of the first target.
        self.start_index = checks.integer(self, "start_index", start_index, least=0) + length
        last = len(self.data) - 1
        self.end_index = last if end_index is None else end_index
        if not checks.is_int(self.end_index) or self.end_index > last:
            raise checks.refuse(self, "end_index", end_index, f"an int of at most {last}")
        if self.start_index > self.end_index:
            raise ValueError(
                f"TimeseriesGenerator: rows {start_index} to {self.end_index} are too few for a "
                f"window of length={length} and its target. Pass more rows, or a shorter length."
            )
        self.shuffle, self.reverse = shuffle, reverse

    def _target_rows(self) -> range:
        return range(self.start_index, self.end_index + 1, self.stride)

    def __len__(self) -> int:
        return -(-len(self._target_rows()) // self.batch_size)

    def _kerasish_line_up(self) -> None:
        if self.shuffle:
            raise unordered(
                "the TimeseriesGenerator draws its windows at random", "Pass shuffle=False."
            )

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        part, every = self._rows_of_batch(index), self._target_rows()
        if self.shuffle:
            rows = every.start + every.step * np.random.randint(len(every), size=self.batch_size)
        else:
            rows = np.array(every[part])
        steps = np.arange(-self.length, 0, self.sampling_rate)
        return self.data[rows[:, None] + steps[:: -1 if self.reverse else 1]], self.targets[rows]


def make_sampling_table(size: int, sampling_factor: float = 1e-5) -> np.ndarray:
    """For `skipgrams`: the chance of keeping the word of each rank, if words follow Zipf's law."""
    rank = np.arange(checks.integer("make_sampling_table", "size", size)).clip(min=1)
    inverse_frequency = rank * (np.log(rank) + 0.577) + 0.5 - 1 / (12 * rank)
    return np.sqrt(sampling_factor * inverse_frequency).clip(max=1)


@checks.known_keywords
def skipgrams(
    sequence: abc.Sequence[int],
    vocabulary_size: int,
    window_size: int = 4,
    negative_samples: float = 1.0,
    shuffle: bool = True,
    categorical: bool = False,
    sampling_table: abc.Sequence[float] | np.ndarray | None = None,
    seed: int | None = None,
) -> tuple[list[list[int]], list[Any]]:
    """Pairs of ids and their labels: 1 for two words near each other, 0 for a random second word.

    Args:
        sequence: Word ids. 0 is padding, and is skipped.
        vocabulary_size: Random words have ids from 1 to below this.
        window_size: How far apart two near words may be.
        negative_samples: The number of random pairs for each real one.
        shuffle: Whether to mix the pairs. Otherwise the real ones come first.
        categorical: Whether the labels are one-hot.
        sampling_table: By id, the chance that a word starts any pairs.
        seed: Makes the draws repeat. Without one they follow Python's `random`.
    """
    window_size = checks.integer("skipgrams", "window_size", window_size, least=0)
    checks.number("skipgrams", "negative_samples", negative_samples)
    draws: Any = random if seed is None else random.Random(seed)
    pairs = []
    for i, word in enumerate(sequence):
        if word and (sampling_table is None or sampling_table[word] >= draws.random()):
            near = [*sequence[max(i - window_size, 0) : i], *sequence[i + 1 : i + 1 + window_size]]
            pairs += [[word, other] for other in near if other]
    real = len(pairs)
    if negative_samples:
        words = [word for word, _ in pairs]
        draws.shuffle(words)
        for i in range(int(real * negative_samples)):
            pairs.append([words[i % real], draws.randint(1, vocabulary_size - 1)])
    order = list(range(len(pairs)))
    if shuffle:
        random.Random(draws.randint(0, 10**7) if seed is None else seed).shuffle(order)
    labels = [int(i < real) for i in order]
    return [pairs[i] for i in order], [[1 - y, y] for y in labels] if categorical else labels
