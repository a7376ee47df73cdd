"""Which of a checkpoint's objects stands for which of ours."""

import re
from typing import Any

import numpy as np

from kerasish.base.built_in import built_in_names
from kerasish.base.types import Config
from kerasish.formats.tensorflow import protos
from kerasish.formats.tensorflow.objects import Saved
from kerasish.layers import building
from kerasish.layers.input import InputLayer
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.layers.preprocessing.discretization import Discretization, _Sketch
from kerasish.optimizers.loss_scale import unwrapped
from kerasish.optimizers.optimizer import family
from kerasish.optimizers.slots import SlotKeeper
from kerasish.tracking.trackable import Trackable, descend
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder

_LOSS_SCALE = {"dynamic_scale": "current_loss_scale", "step_counter": "good_steps"}


def _graph_layers(item: Any) -> list[Any]:
    return [x for x in getattr(item, "_kerasish_graph_layers", list)() if type(x) is not InputLayer]


def is_settled(item: Any) -> bool:
    """Whether it is known which of a graph's layers have weights."""
    return all(layer.built or not building.unbuilt_inside(layer) for layer in _graph_layers(item))


def _of_layers(saved: Saved, layers: list[Any], by_name: bool) -> dict[int, Saved]:
    """As in TensorFlow, a layer without weights more or less makes no difference."""
    theirs: list[Saved] = []
    while (child := saved.children.get(f"layer-{len(theirs)}")) is not None:
        theirs.append(child)
    named = {child.name: child for child in theirs}
    if by_name and all(layer.name in named for layer in layers if layer.weights):
        return {id(layer): named[layer.name] for layer in layers if layer.name in named}
    weighty = dict.fromkeys(child for child in theirs if child.weights())
    found = dict(zip([id(layer) for layer in layers if layer.weights], weighty, strict=False))
    adapted = [x for x in theirs if x not in weighty and any(y.adapted for y in x.below())]
    adaptable = [
        id(layer)
        for layer in layers
        if not layer.weights and any(isinstance(x, HasAdaptedState) for _, x in descend(layer))
    ]
    if len(adapted) == len(adaptable):
        found.update(zip(adaptable, adapted, strict=True))
    return found


def _at(saved: Saved, path: str) -> Saved | None:
    """A key of a dict may have dots of its own."""
    if path in saved.children:
        return saved.children[path]
    cuts = ((path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path))
    found = (_at(saved.children[head], rest) for head, rest in cuts if head in saved.children)
    return next(filter(None, found), None)


def _other_names(owner: Any, path: str, child: Any) -> list[str]:
    """`add_weight` lists a variable under its own name too."""
    kinds = built_in_names(type(owner))
    names = [child.name] if isinstance(child, Variable) and child.made_by is not None else []
    if path == "kernel" and any(kind.startswith("Depthwise") for kind in kinds):
        names.append("depthwise_kernel")
    return [*names, f"_{path}", path.lstrip("_")] if kinds[0] == type(owner).__name__ else names


def _by_name(named: dict[str, Saved], variable: Variable) -> Saved | None:
    """Keras 2 left models, and at first cells, out of a variable's name."""
    steps = variable.path.split("/")
    spellings = steps, [step for step in steps if not re.search(r"_cell(_\d+)?$", step)]
    ends = {"/".join(x[i:]) for x in spellings for i in range(max(len(x) - 1, 1))}
    ends |= {re.sub("kernel$", "depthwise_kernel", end) for end in ends if not ends & named.keys()}
    found = ends & named.keys()
    return named[found.pop()] if len(found) == 1 else None


def of(saved: Saved, item: Any, inside: dict[str, Any], by_name: bool = False) -> dict[str, Saved]:
    """For those of `item`'s parts, `inside`, that the file has. `by_name` is for its layers."""
    layers = _graph_layers(item)
    in_graph = _of_layers(saved, layers, by_name) if is_settled(item) else {}
    waiting = set() if saved.by_name or is_settled(item) else set(map(id, layers))
    found = {}
    for path, child in inside.items():
        if id(child) in waiting or not isinstance(child, Variable | StateHolder):
            continue
        match: Saved | None
        if saved.by_name is not None and isinstance(child, Variable):
            match = _by_name(saved.by_name, child)
        elif saved.by_name is not None:
            match = saved.twin(path)
        elif path == "root" and not saved.path and not isinstance(item, Trackable):
            match = saved.twin(path)  # `Checkpoint(model)` has the model's parts itself.
        elif isinstance(item, SlotKeeper) and child is unwrapped(item):
            match = saved.twin(path)
        elif isinstance(item, SlotKeeper):
            scale = f"loss_scale.{_LOSS_SCALE.get(path)}"
            match = _at(saved, path if item is unwrapped(item) else scale)
        elif layers and path.startswith("layers."):
            match = in_graph.get(id(child))
        else:
            names = [path, *_other_names(item, path, child)]
            match = next(filter(None, (_at(saved, name) for name in names)), None)
        if match is not None and (match.value is not None) == isinstance(child, Variable):
            found[path] = match
    return found


def slots_for(saved: Saved, optimizer: Any) -> dict[Saved, dict[str, np.ndarray]] | None:
    """The file's slots by variable and name, or None if they are another kind of optimizer's."""
    if saved.slots is None or not optimizer._takes_new_variables:
        return None
    named = [*saved.children.values(), *(x for s in saved.slots.values() for x in s.values())]
    steps = {step.lower() for x in named[:8] for step in x.name.split("/")[:2]}
    kinds = [cls for name, cls in family.members.items() if name.lower() in steps]
    if kinds and not any(kind.__name__ in built_in_names(type(optimizer)) for kind in kinds):
        return None
    wanted = {name for group in optimizer._slot_groups() for name in group}
    renamed = {"velocity": "norm"} if "norm" in wanted else {}
    found = {
        variable: {renamed.get(name, name): slot.value for name, slot in slots.items()}
        for variable, slots in saved.slots.items()
    }
    return found if not found or any(wanted <= slots.keys() for slots in found.values()) else None


def adapted_state(saved: Saved, layer: Any) -> Config | None:
    """A layer's vocabulary or boundaries, if the file has them."""
    parts = next((x.adapted for x in saved.below() if x.adapted), {})
    if isinstance(layer, Discretization):
        if "summary" not in parts or not layer.num_bins or not parts["summary"].value.size:
            return None
        return {"bin_boundaries": boundaries(layer, parts["summary"].value)}
    if "table" not in parts or parts["table"].table is None or not hasattr(layer, "_specials"):
        return None
    tokens, ids = (np.ravel(x).tolist() for x in parts["table"].table[:: -1 if layer.invert else 1])
    first, idf = len(layer._specials), parts.get("idf_weights", Saved()).value
    listed = sorted(x for x in zip(ids, tokens, strict=True) if first <= x[0] < 2**62)
    if not listed:
        return None
    if listed[-1][0] != first + len(listed) - 1:
        raise ValueError(f"the ids in the vocabulary of {layer.name!r} do not start at {first}")
    tokens = [protos.text_of(token) if isinstance(token, bytes) else token for _, token in listed]
    weights = None if idf is None else idf[: first + len(tokens)].tolist()
    return {"special": layer._specials, "tokens": tokens, "idf_weights": weights}


def boundaries(layer: Any, summary: np.ndarray) -> list[float]:
    """Keras 2 keeps the quantiles that a Discretization's `adapt` gathered."""
    sketch = _Sketch(layer.epsilon)
    sketch.points, sketch.masses = summary
    return sketch.thinned(1 / layer.num_bins)[0][:-1].tolist()
