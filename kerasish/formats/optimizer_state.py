"""An optimizer's state in a weights file.

It is restored where it fits, and is otherwise ignored.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from kerasish.base import naming
from kerasish.base.errors import warn
from kerasish.base.types import Config
from kerasish.formats import keras2_order
from kerasish.formats.hdf5 import Array, Reader, Tree
from kerasish.formats.keras3_weights import WRITER, numbered_arrays
from kerasish.formats.matching import PATH, ranked
from kerasish.optimizers.loss_scale import unwrapped
from kerasish.optimizers.multi import MultiOptimizer, OptimizerMap
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.tracking.trackable import weights_by_path
from kerasish.tracking.variable import Variable

_CLASS, _WEIGHTS, _OPTIONS = "kerasish_class", "kerasish_weights", "kerasish_options"


class State(NamedTuple):
    """What a file has for one optimizer."""

    optimizer: Any
    weights: list[Variable]  # Those that it has state for.
    arrays: list[Array]
    scale: list[Array]  # A `LossScaleOptimizer`'s.


def _optimizers(model: Any) -> dict[str, Any]:
    """By their groups: that of `compile`, and others on its attributes, as a GAN has."""
    found = {"optimizer": getattr(model, "optimizer", None)} | {
        path.replace("/", "%2F").replace(".", "/"): item
        for path, item in model._kerasish_holdings()
    }
    names = {id(x): name for name, x in reversed(found.items()) if isinstance(x, Optimizer)}
    return {name: x for name, x in found.items() if names.get(id(x)) == name}


def _group(tree: Tree, name: str) -> str:
    """Of the optimizer that has the slots, which may be inside a `LossScaleOptimizer`."""
    inner = f"{name}/inner_optimizer/vars"
    return inner if inner in tree.groups else f"{name}/vars"


def _kind(optimizer: Any) -> str:
    return getattr(optimizer, "_kerasish_kind", type(optimizer).__name__)


def add_to(tree: Tree, model: Any) -> None:
    for name, outer in _optimizers(model).items():
        if (optimizer := unwrapped(outer)).built:
            _add_one(tree, model, name, outer, optimizer)


def _add_one(tree: Tree, model: Any, name: str, outer: Any, optimizer: Any) -> None:
    updated = [(path, v) for path, v in weights_by_path(model) if v in optimizer._kerasish_index]
    group = f"{name}/vars" if optimizer is outer else f"{name}/inner_optimizer/vars"
    tree.groups[group] = {
        "name": optimizer.name,
        _CLASS: _kind(optimizer),
        _WEIGHTS: [path for path, _ in updated],
    }
    state = optimizer._kerasish_state_for([v for _, v in updated])
    for i, variable in enumerate(state):
        tree.add(f"{group}/{i}", variable)
    if isinstance(optimizer, MultiOptimizer):  # Keras reads each one's state a second time.
        counts: Counter[str] = Counter()
        for inner, own in optimizer._kerasish_states_for([v for _, v in updated]).items():
            kind = naming.numbered(naming.snake_case(type(inner).__name__), counts)
            inner_group = f"{group.removesuffix('vars')}optimizers/{kind}/vars"
            tree.groups[inner_group] = {"name": inner.name}
            for i, variable in enumerate(own):
                tree.add(f"{inner_group}/{i}", variable)
    if optimizer is not outer:
        # Keras's wrapper has a step count and a rate that it never uses, and repeats the state.
        tree.groups[f"{name}/vars"] = {"name": outer.name}
        unused = np.zeros((), "int32"), np.zeros((), "float32")
        for i, values in enumerate([*unused, outer.step_counter, outer.dynamic_scale, *state]):
            tree.add(f"{name}/vars/{i}", values)


def _is_same_kind(optimizer: Any, attributes: dict[str, Any]) -> bool:
    if _CLASS in attributes:
        return attributes[_CLASS] == _kind(optimizer)
    if hasattr(optimizer, "_kerasish_kind"):
        return False
    # Keras records only a name, which by default comes from the class.
    name = re.sub(r"_\d+$", "", str(attributes.get("name", ""))).lower()
    known = family.members.get(naming.snake_case(name))
    return known is None or known is type(optimizer)


def _is_keras_2s(tree: Tree, optimizer: Any, weights: list[Variable], arrays: list[Array]) -> bool:
    """A bare weights file states no version, but only Keras 3 has the learning rate in it."""
    version = str(tree.groups[""].get(WRITER, ""))
    lacks_rate = len(arrays) < len(optimizer._kerasish_state_shapes(weights))
    return version.startswith("2.") or (not version and lacks_rate)


def _find_one(tree: Tree, model: Any, name: str, outer: Any) -> State | None:
    group = _group(tree, name)
    optimizer, arrays = unwrapped(outer), numbered_arrays(tree, group)
    if not arrays or not _is_same_kind(optimizer, tree.groups[group]):
        return None
    by_path = dict(weights_by_path(model))
    paths = tree.groups[group].get(_WEIGHTS)
    if paths is None:
        trained = set(model.trainable_weights)
        weights = [variable for variable in by_path.values() if variable in trained]
        if _is_keras_2s(tree, optimizer, weights, arrays):
            weights = keras2_order.trainable_weights(model)
    else:
        stored = [a.attributes[PATH] for a in tree.arrays.values() if PATH in a.attributes]
        by_rank = dict(zip(ranked(by_path), by_path.values(), strict=True))
        ranks = dict(zip(stored, ranked(stored), strict=True))
        if any(ranks.get(path) not in by_rank for path in paths):
            return None
        weights = [by_rank[ranks[path]] for path in paths]
    shapes = optimizer._kerasish_state_shapes(weights)
    if paths is None and len(optimizer._counters) == 2 and len(arrays) == len(shapes) - 1:
        del shapes[1]  # Before Keras 3 the learning rate was only in the config.
    fits = shapes == [array.shape for array in arrays] and all(
        a.dtype.kind in "iuf" for a in arrays
    )
    both_scale = optimizer is not outer and group != f"{name}/vars"
    scale = numbered_arrays(tree, f"{name}/vars")[2:4] if both_scale else []
    fits = fits and all(a.shape == () and a.dtype.kind in "iuf" for a in scale)
    return State(outer, weights, arrays, scale) if fits else None


def is_in(tree: Tree) -> bool:
    """Whether the file has more for the optimizer of `compile` than its counters."""
    return len(numbered_arrays(tree, _group(tree, "optimizer"))) > 2


def find(tree: Tree, model: Any) -> list[State]:
    """For those of the model's optimizers that the file's state fits."""
    found = (_find_one(tree, model, name, x) for name, x in _optimizers(model).items())
    return [state for state in found if state is not None]


def restore(state: State) -> None:
    outer, weights, arrays, scale = state
    optimizer = unwrapped(outer)
    vars(optimizer).pop("_kerasish_lost", None)
    optimizer._kerasish_keep_only(weights)
    variables = optimizer._kerasish_state_for(weights)
    if len(variables) > len(arrays):
        del variables[1]
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array.values)
    if optimizer is not outer:
        outer.build(weights)
        for variable, array in zip(outer.variables, scale, strict=False):
            variable.assign(array.values)


def unrestored(reader: Reader, model: Any) -> list[Any]:
    """The model's optimizers for which the file has state that does not fit."""
    tree = reader.tree
    return [
        optimizer
        for name, optimizer in _optimizers(model).items()
        if len(arrays := numbered_arrays(tree, _group(tree, name))) > 2
        and _find_one(tree, model, name, optimizer) is None
        and (arrays[0].shape or reader.read(arrays[0]))  # Before its first step it has none.
    ]


def hold_back(optimizer: Any, path: str, reason: str) -> None:
    """The model is whole, so it loads. But it must not seem to go on training where it stopped."""
    unwrapped(optimizer)._kerasish_lost = message = (
        f"The optimizer's state in {path!r} was not loaded: {reason}. The weights were. To train "
        "on with an optimizer that starts afresh, call compile with a new one."
    )
    optimizer.built = unwrapped(optimizer).built = False  # Its `build` refuses.
    warn(message)


def _options(optimizer: Any, weights: list[Variable]) -> Config:
    index = {variable: i for i, variable in enumerate(weights)}
    rules = [rule for rule in optimizer._kerasish_undecayed if type(rule) is str or rule in index]
    options = {
        "decay": optimizer._kerasish_time_decay,
        "undecayed": [index.get(rule, rule) for rule in rules],
    }
    if hasattr(optimizer, "_kerasish_groups_of"):
        options["groups"] = optimizer._kerasish_groups_of(weights)
    if isinstance(vars(optimizer).get("_optimizer_map"), OptimizerMap):
        inner, routes = list(optimizer._shares(())), optimizer._kerasish_routes
        options["inner"] = [_options(one, weights) for one in inner]
        # A layer that was built before its model has another path once that is loaded.
        options["routes"] = [
            inner.index(routes[v]) if routes.get(v) in inner else None for v in weights
        ]
    return options


def options_of(model: Any) -> Config:
    """The optimizer's settings that Keras's config has no place for."""
    options = _options(unwrapped(model.optimizer), model.weights)
    return {_OPTIONS: options} if any(options.values()) else {}


def _set_options(optimizer: Any, options: Config, weights: list[Variable]) -> None:
    optimizer._kerasish_time_decay = options["decay"]
    optimizer._kerasish_undecayed = [
        rule if isinstance(rule, str) else weights[rule] for rule in options["undecayed"]
    ]
    for inner, own in zip(optimizer._inner_optimizers(), options.get("inner", ()), strict=False):
        _set_options(inner, own, weights)
    if len(groups := options.get("groups", ())) == len(weights) > 0:
        optimizer._kerasish_place(weights, groups)
    if len(routes := options.get("routes", ())) == len(weights):
        for variable, place in zip(weights, routes, strict=True):
            if place is not None:
                optimizer._kerasish_routes[variable] = optimizer.optimizers[place]


def restore_options(model: Any, config: Any) -> None:
    if isinstance(config, dict) and (options := config.get(_OPTIONS)):
        _set_options(unwrapped(model.optimizer), options, model.weights)
