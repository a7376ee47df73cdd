"""Where older scripts find these names. Those that were methods' forerunners are for `apply`."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from kerasish.base.types import PathLike
from kerasish.data import records
from kerasish.data.csv_files import CsvDataset, make_csv_dataset
from kerasish.data.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset
from kerasish.data.dataset.options import AutoShardPolicy

Transformation = Callable[[Dataset], Dataset]
_P = ParamSpec("_P")


def _for_apply(method: Callable[Concatenate[Any, _P], Dataset]) -> Callable[_P, Transformation]:
    @functools.wraps(method, ("__name__", "__doc__"))
    def transformation(*args: Any, **kwargs: Any) -> Transformation:
        return lambda dataset: method(dataset, *args, **kwargs)

    return transformation


cardinality, get_single_element = Dataset.cardinality, Dataset.get_single_element
save, load = Dataset.save, Dataset.load
sample_from_datasets, Counter = Dataset.sample_from_datasets, Dataset.counter
choose_from_datasets = functools.partial(Dataset.choose_from_datasets, stop_on_empty_dataset=False)
choose_from_datasets.__doc__ = "`Dataset.choose_from_datasets`, which goes on when one has ended."
bucket_by_sequence_length = _for_apply(Dataset.bucket_by_sequence_length)
enumerate_dataset = _for_apply(Dataset.enumerate)
group_by_window = _for_apply(Dataset.group_by_window)
ignore_errors = _for_apply(Dataset.ignore_errors)
rejection_resample = _for_apply(Dataset.rejection_resample)
scan = _for_apply(Dataset.scan)
take_while = _for_apply(Dataset.take_while)
unbatch = _for_apply(Dataset.unbatch)
unique = _for_apply(Dataset.unique)
assert_cardinality = _for_apply(Dataset.assert_cardinality)


def shuffle_and_repeat(
    buffer_size: int, count: int | None = None, seed: int | None = None
) -> Transformation:
    """`shuffle`, then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: int,
    num_parallel_batches: int | None = None,
    drop_remainder: bool = False,
    num_parallel_calls: int | None = None,
) -> Transformation:
    """`map`, then `batch`. Any `num_parallel_batches` is a thread for each core."""
    threads = AUTOTUNE if num_parallel_batches else num_parallel_calls
    return lambda dataset: dataset.map(map_func, threads).batch(batch_size, drop_remainder)


class TFRecordWriter:
    """Writes a whole `Dataset` of strings to a TFRecord file.

    Args:
        filename: A path or URL. Each `write` replaces the file.
        compression_type: None, "GZIP" or "ZLIB".

    >>> words = kerasish.data.Dataset.from_tensor_slices(["a", "b"])
    >>> kerasish.data.experimental.TFRecordWriter("words.tfrecord").write(words)
    >>> list(kerasish.data.TFRecordDataset("words.tfrecord").as_numpy_iterator())
    [b'a', b'b']
    """

    def __init__(self, filename: PathLike, compression_type: str | None = None) -> None:
        self._arguments = filename, compression_type

    def write(self, dataset: Dataset) -> None:
        """Writes a record for each element of one pass."""
        with records.TFRecordWriter(*self._arguments) as writer:
            for record in dataset:
                writer.write(record)


__all__ = [
    "AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "AutoShardPolicy", "Counter",
    "CsvDataset", "TFRecordWriter", "assert_cardinality", "bucket_by_sequence_length",
    "cardinality", "choose_from_datasets", "enumerate_dataset", "get_single_element",
    "group_by_window", "ignore_errors", "load", "make_csv_dataset", "map_and_batch",
    "rejection_resample", "sample_from_datasets", "save", "scan", "shuffle_and_repeat",
    "take_while", "unbatch", "unique",
]  # fmt: skip
