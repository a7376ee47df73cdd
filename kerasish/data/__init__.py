"""Input pipelines, with the names of `tf.data`. The other modules turn any source into batches."""

import typing as _typing

from kerasish.base import lazy as _lazy

if _typing.TYPE_CHECKING:
    from kerasish.data import experimental
    from kerasish.data.dataset import (
        AUTOTUNE,
        INFINITE_CARDINALITY,
        UNKNOWN_CARDINALITY,
        Dataset,
        Options,
    )
    from kerasish.data.files import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
    from kerasish.data.records import TFRecordWriter

__all__ = [
    "AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset",
    "FixedLengthRecordDataset", "Options", "TFRecordDataset", "TFRecordWriter", "TextLineDataset",
    "experimental",
]  # fmt: skip

_lazy.offer(
    __name__,
    {
        "dataset": "AUTOTUNE INFINITE_CARDINALITY UNKNOWN_CARDINALITY Dataset Options",
        "experimental": "",
        "files": "FixedLengthRecordDataset TextLineDataset TFRecordDataset",
        "records": "TFRecordWriter",
    },
)
