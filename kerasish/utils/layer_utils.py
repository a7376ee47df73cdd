"""Which weights train, how many there are, and the summary that shows them."""

from kerasish.base.types import Nest
from kerasish.graph.plan import source_inputs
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
    "get_source_inputs",
    "print_summary",
]


def get_source_inputs(tensor: Nest) -> Nest:
    """The `Input`s that a symbolic tensor is computed from. Any other tensor is its own source."""
    return source_inputs(tensor) or tensor
