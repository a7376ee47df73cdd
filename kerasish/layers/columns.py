"""The column names that a layer or a model has learnt, and frames put in their order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from kerasish.base import nest
from kerasish.base.built_in import is_built_in, overrides
from kerasish.base.errors import describe
from kerasish.base.types import Nest
from kerasish.data import frames
from kerasish.data.frames import COLUMNS, Frame
from kerasish.layers.building import is_layer
from kerasish.tracking.containers import layers_of
from kerasish.tracking.trackable import descend

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer

# By "x.0" for the first input, and "y.0" for the first target. A model's first layers get
# "seen.x.0". "mapped.0" is of a frame that came through a function, which may have moved columns.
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
    elif getattr(model, "_kerasish_is_chain", False) and is_built_in(type(model)):
        for layer in model.layers[:1]:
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


def inside(model: "Layer", *kinds: str) -> dict[tuple[str, ...], "Layer"]:
    """The names under keys of these kinds, of `model` and of all layers in it."""
    return {
        tuple(names): layer
        for _, layer in descend(model)
        if is_layer(layer)
        for key, names in own(layer).items()
        if key.startswith(kinds) and not frames.are_positions(names)
    }


def _who(layer: "Layer") -> str:
    return f"{describe(layer)} was {'adapted to' if hasattr(layer, 'adapt') else 'trained on'}"


def check_order(model: "Layer", given: list[str], known: Mapping[tuple[str, ...], "Layer"]) -> None:
    """Refuses an order other than a known one, where it is open how the columns reach a layer."""
    for names, layer in known.items():
        few, many = sorted((names, tuple(given)), key=len)
        if set(many) >= (common := set(few)) and tuple(x for x in many if x in common) != few:
            raise ValueError(
                f"{_who(layer)} the columns {frames.listed(names)}, and they would come to "
                f"{describe(model)} as {frames.listed(given)}. Keep one order, or pass an array."
            )


def learn_mapped(layer: "Layer", found: Iterable[list[str]]) -> None:
    if mapped := {f"mapped.{index}": names for index, names in enumerate(found)}:
        vars(layer)[COLUMNS] = own(layer) | mapped


def _as_known(model: "Layer", frame: Frame, wanted: list[str], where: str) -> Frame:
    others = {k: v for part in layers_of(model) for k, v in inside(part, "x").items()}
    if tuple(wanted) not in others:  # As when a layer is adapted again, in another order.
        check_order(model, wanted, {k: v for k, v in others.items() if set(k) == set(wanted)})
    return frames.in_order(frame, wanted, where, _who(model))


def _as_layers_know(model: "Layer", frame: Frame, where: str, claimed: list) -> Frame:
    """For an input without names. The layers may have some, wherever they are in the model.

    `claimed` has the names of each input, or None.
    """
    is_alone = len(claimed) == 1

    def unclaimed(*kinds: str) -> dict[tuple[str, ...], "Layer"]:
        return {k: v for k, v in inside(model, *kinds).items() if list(k) not in claimed}

    known, given = unclaimed("x", "seen"), set(frame.names)
    alike = [
        names
        for names in known
        if len(names) == len(frame.names) and (given & {*names} if is_alone else given == {*names})
    ]
    if tuple(frame.names) in alike and not is_alone:
        return frame
    if alike:
        wanted = max(alike, key=lambda names: given == set(names))
        frame = frames.in_order(frame, list(wanted), where, _who(known[wanted]))
    check_order(model, frame.names, unclaimed("x", "seen", "mapped"))
    return frame


def matched(model: "Layer", data: Nest, label: str, new: Columns) -> Nest:
    """`data` with its frames' columns in the known order. `new` gets the names to be learnt."""
    leaves, known = nest.flatten(data), of(model)
    keys = [_key(model, label, path, len(leaves)) for path in nest.paths(data)]
    for at, (key, path) in enumerate(zip(keys, nest.paths(data), strict=True)):
        wanted = new.get(key) or known.get(key, [])
        if not frames.is_frame(leaves[at]):
            leaves[at] = frames.row_in_order(leaves[at], wanted)
            continue
        frame, where = frames.as_frame(leaves[at]), label + "".join(f"[{s!r}]" for s in path)
        if label == "x" and wanted:
            frame = _as_known(model, frame, wanted, where)
        elif label == "x":
            frame = _as_layers_know(model, frame, where, list(map(known.get, keys)))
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
