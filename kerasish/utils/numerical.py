"""Helpers for arrays on the host."""

from typing import Any

import numpy as np

from kerasish.backend.convert import as_array, numeric_array
from kerasish.base.types import DType


def to_categorical(x: Any, num_classes: int | None = None, dtype: DType = "float32") -> np.ndarray:
    """One-hot rows for class indices. A trailing axis of size 1 is dropped first."""
    labels = numeric_array(as_array(x), "class indices")
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    count = num_classes or int(np.nanmax(labels, initial=0)) + 1
    if (
        wrong := labels[(labels != np.floor(labels * 1.0)) | (labels < 0) | (labels >= count)]
    ).size:
        raise ValueError(
            f"to_categorical: got the label {wrong[0]}, "
            f"expected a whole number from 0 to {count - 1}."
        )
    return (labels[..., None] == np.arange(count)).astype(dtype)
