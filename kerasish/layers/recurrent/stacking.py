"""Several cells as one."""

from collections.abc import Sequence
from typing import Any, Unpack

from kerasish.base import checks, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.options import LayerOptions
from kerasish.base.types import Nest, Shape
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent import protocol
from kerasish.layers.recurrent.cells import Cell
from kerasish.layers.shape_checks import wrong_shape


def entry_for(cell: Any, states: Nest) -> Nest:
    """A cell's item in the stack's states: a list only where its `state_size` is one."""
    states, sizes = protocol.as_list(states), protocol.as_list(cell.state_size)
    return states[0] if len(states) == len(sizes) == 1 and sizes[0] is cell.state_size else states


@family.register
class StackedRNNCells(Layer, built_in=True):
    """A cell that passes each step through `cells` in turn. Its states have an item for each.

    Args:
        cells: A list of cells, from the input's to the output's.

    >>> cell = layers.StackedRNNCells([layers.LSTMCell(8), layers.GRUCell(4)])
    >>> cell.state_size, tuple(layers.RNN(cell)(np.ones((2, 5, 3))).shape)
    ([[8, 8], 4], (2, 4))
    """

    _kerasish_warns_of_lost_mask = False

    def __init__(self, cells: Sequence[Layer], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        if not isinstance(cells, list | tuple) or not cells:
            raise checks.refuse(self, "cells", cells, "a list of one or more cells")
        self.cells = [protocol.checked_cell(self, "cell", cell) for cell in cells]

    @property
    def state_size(self) -> list[Nest]:
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> Nest:
        return protocol.output_size(self.cells[-1])

    def get_initial_state(self, batch_size: int | None = None) -> list[Nest]:
        return [entry_for(cell, protocol.first_states(cell, batch_size)) for cell in self.cells]

    def build(self, input_shape: Shape) -> None:
        batch = nest.flatten(input_shape, nest.is_shape)[0][0]
        for cell in self.cells:
            if (
                isinstance(cell, Cell)
                and is_built_in(type(cell))
                and not nest.is_shape(input_shape)
            ):
                raise wrong_shape(cell, input_shape, "one tensor from the cell before it")
            protocol.build_cell(cell, input_shape)
            input_shape = protocol.shapes_for(protocol.output_size(cell), batch)

    def call(self, inputs: Nest, states: Nest) -> tuple[Nest, list[Nest]]:
        after = []
        for cell, before in zip(self.cells, states, strict=True):
            inputs, new = cell(inputs, protocol.as_list(before))
            after.append(entry_for(cell, new))
        return inputs, after
