"""Which columns of a frame go where. A model keeps the names of those that it was trained on."""

from typing import Any

from kerasish.base import nest
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.frames import COLUMNS
from kerasish.formats import parts
from kerasish.layers import columns as known
from kerasish.layers.columns import Columns
from kerasish.tracking.containers import layers_of
from kerasish.training.protocol import Trainable


def input_names(model: Trainable) -> list[str] | None:
    """If the model takes a frame's columns one by one, as inputs of their own."""
    graph = model._kerasish_graph
    if graph is None or (len(graph.flat_inputs) == 1 and not isinstance(graph.inputs, dict)):
        return None
    if isinstance(graph.inputs, dict):
        return list(graph.inputs)
    return [x.name for x in graph.flat_inputs]


def _output_names(model: Trainable) -> list[str] | None:
    graph = model._kerasish_graph
    if not model._kerasish_runs_graph() or len(graph.flat_outputs) == 1:
        return None
    return list(graph.outputs) if isinstance(graph.outputs, dict) else graph.output_names


def _apart(x: Any, names: list[str], label: str, why: str) -> dict[str, Any]:
    frame = frames.as_frame(x)
    found = frames.positions(frame.names, names, label, why)
    return {name: frame.column(position) for name, position in zip(names, found, strict=True)}


def _have_same_names(*tables: Nest) -> bool:
    are_frames = all(map(frames.is_frame, tables))
    return are_frames and len({frozenset(frames.names_of(table)) for table in tables}) == 1


def check_indexes(model: Trainable, x: Nest, y: Nest, sample_weight: Nest) -> None:
    """A list for a lone input or output has a frame or a series for each sample."""
    one_input, one_output, _ = model._kerasish_data_needs()
    given = ("x", x, one_input), ("y", y, one_output), ("sample_weight", sample_weight, one_output)
    frames.check_indexes(
        {
            name: part
            for name, part, is_lone in given
            if not (is_lone and isinstance(part, list | tuple) and len(part) > 1)
        }
    )


def matched(
    model: Trainable, x: Nest, y: Nest = None, weights: Nest = None
) -> tuple[Nest, Nest, Nest, Columns]:
    """The data with its frames' columns in the model's order, and the names that are new."""
    new: Columns = {}
    if not frames.holds_frame((x, y, weights), frames.is_table):
        return x, y, weights, new
    check_indexes(model, x, y, weights)
    names = input_names(model) if frames.is_frame(x) else None
    if names and (len(names) > 1 or names[0] in frames.names_of(x)):
        x = _apart(x, names, "x", "The model has an input for each. Add or rename the column.")
    if names := _output_names(model):
        why = "The model has an output for each. Or pass a list."
        y = _apart(y, names, "y", why) if frames.is_frame(y) else y
        if frames.is_frame(weights) and len(frames.names_of(weights)) > 1:
            weights = _apart(weights, names, "sample_weight", why)
    elif _have_same_names(y, weights):  # A weight for each target.
        y = known.matched(model, y, "y", new)
        weights = frames.in_order(weights, y.names, "sample_weight", "y has")
    x, y = (
        known.matched(model, data, label, new)
        if frames.holds_frame(data, frames.is_table)
        else data
        for label, data in (("x", x), ("y", y))
    )
    return x, y, weights, new


def as_arrays(model: Trainable, x: Nest) -> Nest:
    """For a direct call of the model. Whether it takes text is left to its layers."""
    return frames.to_arrays(matched(model, x)[0], "x")


def check_mapped(model: Trainable, found: list[list[str]], trains: bool) -> None:
    """For the names of frames that a function has made the model's data of."""
    for names in found:
        if names not in known.own(model).values():
            known.check_order(model, names, known.inside(model, "x", "y", "seen", "mapped"))
    if trains:
        known.learn_mapped(model, found)


def learn(model: Trainable, new: Columns) -> None:
    """Keeps the names, unless the model is about to refuse so many columns.

    Its first layers keep them too, for a model that is later made of some of its layers.
    """
    shapes = nest.flatten((parts.build_config(model) or {}).get("input_shape"), nest.is_shape)
    widths = {size for shape in shapes if shape for size in shape[1:] or [1]}
    inputs = {key: names for key, names in new.items() if key.startswith("x")}
    if widths and None not in widths and not set(map(len, inputs.values())) <= widths:
        return
    vars(model)[COLUMNS] = known.own(model) | new
    readers = [(key, layer) for key, layer, _ in known.readers(model) if key in inputs]
    for key, layer in readers or [(key, layer) for key in inputs for layer in layers_of(model)]:
        vars(layer)[COLUMNS] = known.own(layer) | {f"seen.{key}": inputs[key]}
