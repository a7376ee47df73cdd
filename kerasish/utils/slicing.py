"""Data sets that are cut out of arrays, or out of another data set."""

import math
import random
import sys
from typing import Any

import numpy as np

from kerasish.base import checks, nest
from kerasish.base.types import Nest
from kerasish.data.dataset import Dataset, elements, ordering, passes, rows, splitting
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.stage import Stage, of_columns
from kerasish.data.foreign import is_a
from kerasish.data.stored import Stored


@checks.known_keywords
def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: str = "tf",
) -> Dataset:
    """Sliding windows over the first axis of `data`. They are cut out a batch at a time.

    Args:
        data: An array or a table, with a row for each step in time.
        targets: None, or an array in which `targets[i]` belongs to the window that starts at `i`.
        sequence_length: The number of steps in a window.
        sequence_stride: How far each window starts after the one before.
        sampling_rate: The distance between a window's steps.
        batch_size: The windows in a batch. None gives single windows.
        shuffle: Whether each pass has the windows in a new order.
        seed: Makes those orders repeat from run to run.
        start_index: The first row of `data` and `targets` to use.
        end_index: The row before which the last window ends.
        format: Only "tf", for a `Dataset`, is offered.

    >>> windows = kerasish.utils.timeseries_dataset_from_array(np.arange(4), None, 3)
    >>> [batch.tolist() for batch in windows]
    [[[0, 1, 2], [1, 2, 3]]]
    """
    owner = "timeseries_dataset_from_array"
    checks.choice(owner, "format", format, ("tf",))
    steps = np.arange(checks.integer(owner, "sequence_length", sequence_length))
    steps *= checks.integer(owner, "sampling_rate", sampling_rate)
    stride = checks.integer(owner, "sequence_stride", sequence_stride)
    headers = Headers.by_position(data if targets is None else (data, targets))
    data, targets = (rows.to_column(list(x) if type(x) is tuple else x) for x in (data, targets))
    length = elements.row_count(data)
    start = 0 if start_index is None else checks.integer(owner, "start_index", start_index, 0)
    end = length if end_index is None else checks.integer(owner, "end_index", end_index)
    if end > length:
        raise checks.refuse(owner, "end_index", end, f"at most the length of data, {length}")
    last = min(end - steps[-1], length if targets is None else elements.row_count(targets))
    starts = np.arange(start, last, stride)
    if not len(starts):
        raise ValueError(
            f"{owner}: the rows from {start} to {end} hold no window of {steps[-1] + 1} rows"
            f"{'' if targets is None else ' and has a target'}. Shorten it, or pass more rows."
        )

    def windows(chosen: Any) -> np.ndarray:
        places = starts[chosen, None] + steps
        return data[places.ravel()].reshape(*places.shape, *data.shape[1:])

    columns: Nest = Stored(starts, windows)
    if targets is not None:
        columns = columns, Stored(starts, lambda chosen: targets[starts[chosen]])
    dataset = Dataset(of_columns(columns, len(starts), headers))
    dataset = dataset.shuffle(len(starts), seed) if shuffle else dataset
    return dataset if batch_size is None else dataset.batch(batch_size)


def _sizes(left: Any, right: Any, total: int) -> tuple[int, int]:
    def count(name: str, size: Any) -> int | None:
        if isinstance(size, float) and 0 < size < 1:
            return round(size * total)
        fix = "A float must be between 0 and 1."
        return None if size is None else checks.integer("split_dataset", name, size, fix=fix)

    if left is None and right is None:
        raise ValueError("split_dataset: expected left_size or right_size, as in left_size=0.8.")
    first, second = count("left_size", left), count("right_size", right)
    if first is None:
        first = total - (second or 0)
    # Two fractions that make a whole may both have been rounded up.
    if second is None or (isinstance(left, float) and math.isclose(left + (right or 0), 1)):
        second = total - first
    if min(first, second) < 1 or first + second > total:
        raise ValueError(
            f"split_dataset: got left_size={left} and right_size={right}, expected sizes that fit "
            f"in {total} samples and leave some on each side."
        )
    return first, second


def _in_memory(stage: Stage) -> tuple[Nest, int | None]:
    """Its samples as arrays, and its batch size."""
    if stage.size == math.inf:
        raise ValueError("split_dataset: got an infinite Dataset. Split it before you repeat it.")
    # A cache draws the same in every process, so a restarted run has the same parts.
    items = list(ordering.cached(stage).read(0, 0))
    if not items:
        raise ValueError("split_dataset: got an empty Dataset, expected samples.")
    join = np.concatenate if stage.is_batched else np.stack
    try:
        columns = [join(list(map(elements.to_array, column))) for column in elements.columns(items)]
    except ValueError as error:
        raise ValueError(
            f"split_dataset: expected samples of one shape ({error}). Use take and skip instead."
        ) from None
    batch_size = elements.row_count(items[0]) if stage.is_batched else None
    return nest.pack(items[0], columns), batch_size


@checks.known_keywords
def split_dataset(
    dataset: Any,
    left_size: float | None = None,
    right_size: float | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    preferred_backend: str | None = None,
) -> tuple[Any, Any]:
    """Two data sets that share no sample: the first `left_size` and the last `right_size`.

    Args:
        dataset: An array, or a list, tuple or dict of arrays. A `Dataset` is read into memory, and
            its parts are batched as it was. A torch `Dataset` gives two `Subset`s.
        left_size, right_size: A number of samples or a fraction. By default, what the other size
            leaves.
        shuffle: Whether to shuffle once, before splitting.
        seed: Chooses the shuffled order.
        preferred_backend: Not offered.

    >>> [len(part) for part in kerasish.utils.split_dataset(np.arange(10), 0.8)]
    [8, 2]
    """
    checks.unsupported("split_dataset", preferred_backend=preferred_backend)
    is_torchs, batch_size = is_a(dataset, "torch.utils.data", "Dataset"), None
    if isinstance(dataset, Dataset):
        headers = dataset._kerasish_stage.headers
        dataset, batch_size = _in_memory(dataset._kerasish_stage)
    elif not is_torchs:
        is_several = isinstance(dataset, list) and all(hasattr(x, "shape") for x in dataset)
        dataset = tuple(dataset) if is_several else dataset
        dataset, headers = elements.from_user(dataset, rows.to_column), Headers.of(dataset)
    order = list(range(len(dataset) if is_torchs else elements.row_count(dataset)))
    left, right = _sizes(left_size, right_size, len(order))
    if shuffle:
        seed = passes.new_fixed_seed() if seed is None else int(seed)
        random.Random(seed).shuffle(order)
    cuts = splitting.Cuts.of(len(order), left, right) if shuffle else splitting.Cuts()

    def note_read(side: str) -> None:
        cuts.setdefault(seed, set()).add(side)
        cuts.check(seed, "Take both from one call of split_dataset.")

    def part(chosen: list[int], side: str) -> Any:
        if is_torchs:
            return sys.modules["torch.utils.data"].Subset(dataset, chosen)
        places = np.array(chosen)

        def picked(column: Any) -> Any:
            if isinstance(column, Stored):
                return Stored(places, lambda some: column[places[some]])
            return None if column is None else column[places]

        samples = Dataset(of_columns(nest.map_leaves(picked, dataset), len(places), headers))
        stage = splitting.checked_first(samples._kerasish_stage, lambda: note_read(side))
        samples = Dataset(stage)
        return samples if batch_size is None else samples.batch(batch_size)

    return part(order[:left], "left"), part(order[-right:], "right")
