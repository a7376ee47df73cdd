"""Input pipelines, with the names of `tf.data`. The other modules turn any source into batches."""

from kerasish.data import experimental
from kerasish.data.dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "experimental"]
