"""The column names that a layer or a model has learnt, and frames put in their order."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kerasish.base import nest
from kerasish.base.built_in import is_built_in, overrides
from kerasish.base.errors import describe
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.frames import COLUMNS, Frame
from kerasish.layers.building import is_layer
from kerasish.tracking.trackable import descend

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer

# By "x.0" for the first input, and "y.0" for the first target. "seen.x.0" has the names of a frame
# from which the input was made, in a way that is not known.
Columns = dict[str, list[str]]


def own(layer: object) -> Columns:
    return vars(layer).get(COLUMNS, {})


def of(model: "Layer") -> Columns:
    """Its own names, or else those of the trained model or adapted layer that an input goes to."""
    inner = {
        key: names for key, layer, its_key in readers(model) if (names := of(layer).get(its_key))
    }
    return inner | own(model)


def readers(model: Any) -> Iterator[tuple[str, "Layer", str]]:
    """The key of an input, a layer that gets it as it is, and its key in that layer."""
    if graph := getattr(model, "_kerasish_graph", None):
        keys = {id(x): f"x.{index}" for index, x in enumerate(graph.flat_inputs)}
        for node in graph.nodes:
            if is_layer(layer := node.operation) and node.args:
                paths = nest.paths(node.args[0])
                for path, x in zip(paths, nest.flatten(node.args[0]), strict=True):
                    if id(x) in keys:
                        yield keys[id(x)], layer, _key(layer, "x", path, len(paths))
    elif is_built_in(type(model)):  # A `Sequential` or a `Pipeline`.
        for layer in getattr(model, "layers", [])[:1]:
            for key in {"x.0", *(key for key in own(layer) if key.startswith("x"))}:
                yield key, layer, key


def _key(model: "Layer", label: str, path: tuple, count: int) -> str:
    """The same for an input however it is passed: alone, in a list, or by name."""
    graph = getattr(model, "_kerasish_graph", None)
    if graph is not None and label == "x":
        if len(graph.flat_inputs) == 1 and not overrides(model, "train_step"):
            return "x.0"
        for paths in nest.paths(graph.inputs), [(x.name,) for x in graph.flat_inputs]:
            if path in paths:
                return f"x.{paths.index(path)}"
    return ".".join(map(str, (label, *(path if count > 1 else (0,)))))


def _known_inside(model: "Layer", *kinds: str) -> dict[tuple[str, ...], "Layer"]:
    return {
        tuple(names): layer
        for _, layer in descend(model)
        if is_layer(layer)
        for key, names in own(layer).items()
        if key.startswith(kinds) and (layer is not model or key.startswith("seen"))
        if not frames.are_positions(names)
    }


def _who(layer: "Layer") -> str:
    return f"{describe(layer)} was {'adapted to' if hasattr(layer, 'adapt') else 'trained on'}"


def _other_order(layer: "Layer", known: tuple[str, ...], given: list[str], fix: str) -> ValueError:
    return ValueError(
        f"{_who(layer)} the columns {frames.listed(known)}, and the model "
        f"would get them as {frames.listed(given)}. {fix}"
    )


def _as_known(model: "Layer", frame: Frame, wanted: list[str], where: str) -> Frame:
    inside = {k: v for k, v in _known_inside(model, "x").items() if set(k) == set(wanted)}
    if inside and tuple(wanted) not in inside:
        known, layer = inside.popitem()
        raise _other_order(layer, known, wanted, "Adapt or train it in the model's order.")
    return frames.in_order(frame, wanted, where, _who(model))


def _as_layers_know(model: "Layer", frame: Frame, where: str, is_alone: bool) -> Frame:
    """For a model without names, whose layers may have some wherever they are in it."""
    inside, given = _known_inside(model, "x", "seen"), set(frame.names)
    alike = [
        known
        for known in inside
        if len(known) == len(frame.names) and (given & {*known} if is_alone else given == {*known})
    ]
    if tuple(frame.names) in alike and not is_alone:
        return frame
    if alike:
        wanted = max(alike, key=lambda known: given == set(known))
        frame = frames.in_order(frame, list(wanted), where, _who(inside[wanted]))
    for known, layer in inside.items():
        if given >= set(known) and tuple(filter(set(known).__contains__, frame.names)) != known:
            raise _other_order(layer, known, frame.names, "Keep that order, or pass an array.")
    return frame


def matched(model: "Layer", data: Nest, label: str, new: Columns) -> Nest:
    """`data` with its frames' columns in the known order. `new` gets the names to be learnt."""
    leaves, known = nest.flatten(data), of(model)
    for at, path in enumerate(nest.paths(data)):
        key = _key(model, label, path, len(leaves))
        wanted = new.get(key) or known.get(key, [])
        if not frames.is_frame(leaves[at]):
            leaves[at] = frames.row_in_order(leaves[at], wanted)
            continue
        frame, where = frames.as_frame(leaves[at]), label + "".join(f"[{s!r}]" for s in path)
        if label == "x" and wanted:
            frame = _as_known(model, frame, wanted, where)
        elif label == "x":
            frame = _as_layers_know(model, frame, where, len(leaves) == 1)
        elif set(wanted) & set(frame.names):  # Targets may be named anew.
            frame = frames.in_order(frame, wanted, where, _who(model))
        leaves[at] = frame
        is_unnamed = wanted and frames.are_positions(frame.names)
        if frame.names != own(model).get(key) and not is_unnamed:
            new[key] = frame.names
    return nest.pack(data, leaves)


def as_arrays(layer: "Layer", x: Nest) -> Nest:
    """For a direct call. Whether it takes text is left to the layer."""
    frames.check_indexes({"x": x})
    return frames.to_arrays(matched(layer, x, "x", {}), "x")
