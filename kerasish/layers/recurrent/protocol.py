"""What a recurrent layer asks of a cell, whether built in or a user's."""

from typing import Any

from kerasish import ops
from kerasish.base import checks, nest
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Shape
from kerasish.layers.layer import Layer


def checked_cell(owner: Layer, name: str, cell: Any) -> Any:
    sizes = nest.flatten(getattr(cell, "state_size", None))
    if not isinstance(cell, Layer) or not all(map(checks.is_int, sizes)):
        expected = "a layer whose `state_size` is an int or a list of ints"
        fix = "Pass a cell such as LSTMCell(32), which has call(inputs, states)."
        raise checks.refuse(owner, name, cell, expected, fix)
    return cell


def build_cell(cell: Any, step_shape: Shape) -> None:
    """A cell that has no `build` is left to its first call."""
    if not cell.built and cell._kerasish_makes_weights():
        cell.build(step_shape)


def as_list(states: Nest) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) else [states]


def output_size(cell: Any) -> int:
    return getattr(cell, "output_size", None) or nest.flatten(cell.state_size)[0]


def zero_states(cell: Any, batch_size: int | None) -> list[Nest]:
    sizes = as_list(cell.state_size)
    return nest.map_leaves(lambda size: ops.zeros((batch_size, size), cell.compute_dtype), sizes)


def first_states(cell: Any, batch_size: int | None) -> list[Nest]:
    if hasattr(cell, "get_initial_state"):
        return as_list(cell.get_initial_state(batch_size=batch_size))
    return zero_states(cell, batch_size)


def states_like(owner: Layer, template: list[Nest], states: Nest, what: str) -> list[Nest]:
    """`states` with the nesting and dtypes of `template`, whose shapes they must have."""
    wanted, found = nest.flatten(template), nest.flatten(states)
    if len(found) == len(wanted):
        found = [ops.cast(x, ops.dtype(like)) for x, like in zip(found, wanted, strict=True)]
    shapes, expected = ([tuple(getattr(x, "shape", ())) for x in xs] for xs in (found, wanted))
    if shapes != expected:
        raise ValueError(f"{describe(owner)}: got {what} of shapes {shapes}, expected {expected}.")
    return nest.pack(template, found)
