"""Which steps are faster on one core. Sizes alone decide, so that a run can be repeated."""

import math
from collections.abc import Sequence

from kerasish.graph.plan import runs_users_code
from kerasish.graph.symbol import symbols_in
from kerasish.layers.layer import layers_in
from kerasish.tracking.variable import Variable
from kerasish.training.protocol import Trainable

# Near this many products of a weight and a row, two cores draw level with one.
_MOST_WORK = 1 << 20
_UPDATE_IN_ROWS = 16  # An update takes as long as so many more rows would.
_MOST_VALUES = 1 << 15  # torch shares out no elementwise work below this.


def _widest_row(model: Trainable) -> int | None:
    """Of any tensor in the model, if it is a graph of built-in layers that pass on matrices."""
    # Without an Input, the first step of a resumed run would be the only one on every core.
    if model._kerasish_graph is None or not model._kerasish_graph.strict:
        return None
    widths, layers = [1], layers_in(model)
    if runs_users_code(model):
        return None
    for graph in (layer._kerasish_graph for layer in layers if hasattr(layer, "_kerasish_graph")):
        if graph is None:
            return None
        for symbol in symbols_in([node.outputs for node in graph.nodes]):
            if len(symbol.shape) > 2 or None in symbol.shape[1:]:
                return None
            widths += symbol.shape[1:]
    return max(widths)


def most_rows_for_one_core(model: Trainable, weights: Sequence[Variable]) -> int:
    """Below 0 if no batch is small enough, or if a user's code may hide large work."""
    count = sum(math.prod(weight.shape) for weight in weights)
    rows = _MOST_WORK // max(count, 1) - _UPDATE_IN_ROWS
    width = _widest_row(model) if rows > 0 else None
    return min(rows, _MOST_VALUES // width) if width else -1
