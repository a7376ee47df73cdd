"""Which weights train, how many there are, and the summary that shows them."""

from kerasish.models.summary import print_summary
from kerasish.tracking.layer_utils import (
    count_params,
    gather_non_trainable_weights,
    gather_trainable_weights,
)

__all__ = [
    "count_params",
    "gather_non_trainable_weights",
    "gather_trainable_weights",
    "print_summary",
]
