"""Several cells as one."""

from collections.abc import Sequence
from typing import Any

from kerasish.base import checks
from kerasish.base.types import Nest, Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.recurrent import protocol


def entry_for(cell: Any, states: Nest) -> Nest:
    """A cell's item in the stack's states: a bare tensor where its `state_size` is a bare int."""
    states = protocol.as_list(states)
    return states[0] if checks.is_int(cell.state_size) and len(states) == 1 else states


@family.register
class StackedRNNCells(Layer, built_in=True):
    """A cell that passes each step through `cells` in turn. Its states have an item for each."""

    _kerasish_warns_of_lost_mask = False

    def __init__(self, cells: Sequence[Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(cells, list | tuple) or not cells:
            raise checks.refuse(self, "cells", cells, "a list of one or more cells")
        self.cells = [protocol.checked_cell(self, "cell", cell) for cell in cells]

    @property
    def state_size(self) -> list[Nest]:
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> int:
        return protocol.output_size(self.cells[-1])

    def get_initial_state(self, batch_size: int | None = None) -> list[Nest]:
        return [entry_for(cell, protocol.first_states(cell, batch_size)) for cell in self.cells]

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            protocol.build_cell(cell, input_shape)
            input_shape = (input_shape[0], protocol.output_size(cell))

    def call(self, inputs: Tensor, states: Nest) -> tuple[Tensor, list[Nest]]:
        after = []
        for cell, before in zip(self.cells, states, strict=True):
            inputs, new = cell(inputs, protocol.as_list(before))
            after.append(entry_for(cell, new))
        return inputs, after
