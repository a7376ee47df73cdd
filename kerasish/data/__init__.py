"""Input pipelines, with the names of `tf.data`. The other modules turn any source into batches."""

import typing as _typing

from kerasish.base import lazy as _lazy

if _typing.TYPE_CHECKING:
    from kerasish.data import experimental
    from kerasish.data.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "experimental"]

_lazy.offer(
    __name__,
    {"dataset": "AUTOTUNE INFINITE_CARDINALITY UNKNOWN_CARDINALITY Dataset", "experimental": ""},
)
