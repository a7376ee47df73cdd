"""What a recurrent layer asks of a cell, whether built in or a user's."""

from typing import Any

from kerasish import ops
from kerasish.base import checks, nest
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Shape
from kerasish.layers.layer import Layer


def _is_tensor_shape(size: Any) -> bool:
    return hasattr(size, "as_list")


def shapes_for(sizes: Nest, *leading: int | None) -> Nest:
    """From a nest of sizes, each an int or a `TensorShape`, the shapes of such tensors."""
    return nest.map_leaves(
        lambda size: (*leading, *(size.as_list() if _is_tensor_shape(size) else [size])),
        sizes,
        _is_tensor_shape,
    )


def count_of(sizes: Nest) -> int:
    return len(nest.flatten(sizes, _is_tensor_shape))


def at_one_step(shapes: Nest) -> Nest:
    return nest.map_leaves(lambda shape: (shape[0], *shape[2:]), shapes, nest.is_shape)


def checked_cell(owner: Layer, name: str, cell: Any) -> Any:
    sizes = nest.flatten(shapes_for(getattr(cell, "state_size", None)))
    if not isinstance(cell, Layer) or not all(map(checks.is_int, sizes)):
        expected = "a layer whose `state_size` is an int, a TensorShape or a nest of those"
        fix = "Pass a cell such as LSTMCell(32), which has call(inputs, states)."
        raise checks.refuse(owner, name, cell, expected, fix)
    return cell


def build_cell(cell: Any, step_shape: Shape) -> None:
    """A cell that has no `build` is left to its first call."""
    if not cell.built and cell._kerasish_makes_weights():
        cell.build(step_shape)


def as_list(states: Nest) -> list[Any]:
    is_sequence = isinstance(states, list | tuple) and not _is_tensor_shape(states)
    return list(states) if is_sequence else [states]


def output_size(cell: Any) -> Nest:
    size = getattr(cell, "output_size", None)
    return nest.flatten(cell.state_size, _is_tensor_shape)[0] if size is None else size


def zero_states(cell: Any, batch_size: int | None) -> list[Nest]:
    shapes = shapes_for(as_list(cell.state_size), batch_size)
    return [
        nest.map_leaves(lambda shape: ops.zeros(shape, cell.compute_dtype), item, nest.is_shape)
        for item in shapes
    ]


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
