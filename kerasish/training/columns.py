"""Which columns of a frame go where. A model keeps the names of those that it was trained on."""

from typing import Any

from kerasish.base import nest
from kerasish.base.built_in import is_built_in, overrides
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.formats import parts
from kerasish.training.protocol import Trainable

Columns = dict[str, list[str]]


def of(model: Trainable) -> Columns:
    """The names for each input, as "x.0", and for each target, as "y.0"."""
    own = vars(model).get(parts.COLUMNS, {})
    return own if "x.0" in own else _of_first_layer(model) | own


def _of_first_layer(model: Trainable) -> Columns:
    """`Sequential([trained, Softmax()])` reads a frame as `trained` does."""
    if graph := model._kerasish_graph:
        inputs = list(map(id, graph.flat_inputs))
        firsts = [node.operation for node in graph.nodes if list(map(id, node.inputs)) == inputs]
    else:
        firsts = model.layers[:1] if is_built_in(type(model)) else []
    inner = (of(layer) for layer in firsts if hasattr(layer, "_kerasish_graph"))
    return {key: names for known in inner for key, names in known.items() if key.startswith("x")}


def input_names(model: Trainable) -> list[str] | None:
    """If the model takes a frame's columns one by one, as inputs of their own."""
    graph = model._kerasish_graph
    if graph is None or (len(graph.flat_inputs) == 1 and not isinstance(graph.inputs, dict)):
        return None
    if isinstance(graph.inputs, dict):
        return list(graph.inputs)
    return [x.name for x in graph.flat_inputs]


def _apart(frame: Any, names: list[str], label: str, why: str) -> dict[str, Any]:
    found = frames.positions(frames.names_of(frame), names, label, why)
    return {name: frame.iloc[:, position] for name, position in zip(names, found, strict=True)}


def _key(model: Trainable, label: str, path: tuple, count: int) -> str:
    """The same for an input however it is passed: alone, in a list, or by name."""
    graph = model._kerasish_graph
    if graph is not None and label == "x":
        if len(graph.flat_inputs) == 1 and not overrides(model, "train_step"):
            return "x.0"
        for paths in nest.paths(graph.inputs), [(x.name,) for x in graph.flat_inputs]:
            if path in paths:
                return f"x.{paths.index(path)}"
    return ".".join(map(str, (label, *(path if count > 1 else (0,)))))


def _matched(model: Trainable, data: Nest, label: str, new: Columns) -> Nest:
    leaves = nest.flatten(data)
    for at, path in enumerate(nest.paths(data)):
        if frames.is_frame(frame := leaves[at]):
            key, names = _key(model, label, path, len(leaves)), frames.names_of(frame)
            if key not in (known := of(model) | new):
                new[key] = names
            elif label == "x" or set(names) >= set(known[key]):  # Targets may be named anew.
                where = label + "".join(f"[{step!r}]" for step in path)
                leaves[at] = frames.in_order(frame, known[key], where)
    return nest.pack(data, leaves)


def matched(model: Trainable, x: Nest, y: Nest) -> tuple[Nest, Nest, Columns]:
    """`x` and `y` with their frames' columns in the model's order, and the names that are new."""
    new: Columns = {}
    names = input_names(model) if frames.is_frame(x) else None
    if names and (len(names) > 1 or names[0] in frames.names_of(x)):
        x = _apart(x, names, "x", "The model has an input for each. Add or rename the column.")
    if frames.is_frame(y) and model._kerasish_runs_graph():
        graph = model._kerasish_graph
        if len(graph.flat_outputs) > 1:
            names = list(graph.outputs) if isinstance(graph.outputs, dict) else graph.output_names
            y = _apart(
                y, names, "y", "The model has an output for each. Or pass a list of targets."
            )
    x, y = (
        _matched(model, data, label, new) if frames.holds_frame(data) else data
        for label, data in (("x", x), ("y", y))
    )
    return x, y, new


def as_arrays(model: Trainable, x: Nest) -> Nest:
    """For a direct call of the model. Whether it takes text is left to its layers."""
    return nest.map_leaves(
        lambda leaf: frames.to_array(leaf, "x", lambda: True) if frames.is_pandas(leaf) else leaf,
        matched(model, x, None)[0],
    )


def learn(model: Trainable, new: Columns) -> None:
    """Keeps the names, unless the model is about to refuse so many columns."""
    shapes = nest.flatten((parts.build_config(model) or {}).get("input_shape"), nest.is_shape)
    widths = {size for shape in shapes if shape for size in shape[1:] or [1]}
    inputs = {len(names) for key, names in new.items() if key.startswith("x")}
    if not widths or None in widths or inputs <= widths:
        vars(model)[parts.COLUMNS] = of(model) | new
