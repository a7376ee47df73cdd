"""An optimizer's state in a weights file.

It is restored where it fits, and is otherwise ignored.
"""

import re
from typing import Any

import numpy as np

from kerasish.base import naming
from kerasish.base.types import Config
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.keras3_weights import numbered_arrays
from kerasish.formats.matching import PATH, ranked
from kerasish.optimizers.loss_scale import unwrapped
from kerasish.optimizers.optimizer import family
from kerasish.tracking.trackable import weights_by_path
from kerasish.tracking.variable import Variable

_OUTER, _INNER = "optimizer/vars", "optimizer/inner_optimizer/vars"
_CLASS, _WEIGHTS, _OPTIONS = "kerasish_class", "kerasish_weights", "kerasish_options"


def _group(tree: Tree) -> str:
    """Of the optimizer that has the slots, which may be inside a `LossScaleOptimizer`."""
    return _INNER if _INNER in tree.groups else _OUTER


def add_to(tree: Tree, model: Any) -> None:
    outer: Any = getattr(model, "optimizer", None)
    optimizer = unwrapped(outer)
    if optimizer is None or not optimizer.built:
        return
    updated = [(path, v) for path, v in weights_by_path(model) if v in optimizer._kerasish_index]
    group = _OUTER if optimizer is outer else _INNER
    tree.groups[group] = {
        "name": optimizer.name,
        _CLASS: type(optimizer).__name__,
        _WEIGHTS: [path for path, _ in updated],
    }
    state = optimizer._kerasish_state_for([v for _, v in updated])
    for i, variable in enumerate(state):
        tree.add(f"{group}/{i}", variable)
    if optimizer is not outer:
        # Keras's wrapper has a step count and a rate that it never uses, and repeats the state.
        tree.groups[_OUTER] = {"name": outer.name}
        unused = np.zeros((), "int32"), np.zeros((), "float32")
        for i, values in enumerate([*unused, outer.step_counter, outer.dynamic_scale, *state]):
            tree.add(f"{_OUTER}/{i}", values)


def _is_same_kind(optimizer: Any, attributes: dict[str, Any]) -> bool:
    if _CLASS in attributes:
        return attributes[_CLASS] == type(optimizer).__name__
    # Keras records only a name, which by default comes from the class.
    name = re.sub(r"_\d+$", "", str(attributes.get("name", ""))).lower()
    known = family.members.get(naming.snake_case(name))
    return known is None or known is type(optimizer)


def find(tree: Tree, model: Any) -> tuple[list[Variable], list[Array], list[Array]] | None:
    """The weights that the file has optimizer state for, that state, and a loss scale's."""
    outer, group = getattr(model, "optimizer", None), _group(tree)
    optimizer, arrays = unwrapped(outer), numbered_arrays(tree, group)
    if optimizer is None or not arrays or not _is_same_kind(optimizer, tree.groups[group]):
        return None
    by_path = dict(weights_by_path(model))
    paths = tree.groups[group].get(_WEIGHTS)
    if paths is None:
        trained = set(model.trainable_weights)
        weights = [variable for variable in by_path.values() if variable in trained]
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
    both_scale = optimizer is not outer and group == _INNER
    scale = numbered_arrays(tree, _OUTER)[2:4] if both_scale else []
    fits = fits and all(a.shape == () and a.dtype.kind in "iuf" for a in scale)
    return (weights, arrays, scale) if fits else None


def restore(model: Any, weights: list[Variable], arrays: list[Array], scale: list[Array]) -> None:
    optimizer = unwrapped(model.optimizer)
    optimizer._kerasish_keep_only(weights)
    state = optimizer._kerasish_state_for(weights)
    if len(state) > len(arrays):
        del state[1]
    for variable, array in zip(state, arrays, strict=True):
        variable.assign(array.values)
    if optimizer is not model.optimizer:
        model.optimizer.build(weights)
        for variable, array in zip(model.optimizer.variables, scale, strict=False):
            variable.assign(array.values)


def is_unused(tree: Tree, model: Any) -> bool:
    """Whether the model has an optimizer, and the file state for one that does not fit it."""
    has_both = model.optimizer is not None and len(numbered_arrays(tree, _group(tree))) > 2
    return has_both and find(tree, model) is None


def options_of(model: Any) -> Config:
    """The optimizer's settings that Keras's config has no place for."""
    optimizer, index = unwrapped(model.optimizer), {v: i for i, v in enumerate(model.weights)}
    rules = [rule for rule in optimizer._kerasish_undecayed if type(rule) is str or rule in index]
    options = {
        "decay": optimizer._kerasish_time_decay,
        "undecayed": [index.get(rule, rule) for rule in rules],
    }
    return {_OPTIONS: options} if any(options.values()) else {}


def restore_options(model: Any, config: Any) -> None:
    if isinstance(config, dict) and (options := config.get(_OPTIONS)):
        weights, optimizer = model.weights, unwrapped(model.optimizer)
        optimizer._kerasish_time_decay = options["decay"]
        optimizer._kerasish_undecayed = [
            rule if isinstance(rule, str) else weights[rule] for rule in options["undecayed"]
        ]
