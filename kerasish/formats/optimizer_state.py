"""An optimizer's state in a weights file.

It is restored where it fits, and is otherwise ignored.
"""

import re
from typing import Any

from kerasish.base import naming
from kerasish.formats.hdf5 import Array, Tree
from kerasish.formats.keras3_weights import numbered_arrays
from kerasish.optimizers.optimizer import family
from kerasish.tracking.trackable import weights_by_path
from kerasish.tracking.variable import Variable

_GROUP = "optimizer/vars"
_CLASS, _WEIGHTS = "kerasish_class", "kerasish_weights"


def add_to(tree: Tree, model: Any) -> None:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None or not optimizer.built:
        return
    updated = [(path, v) for path, v in weights_by_path(model) if v in optimizer._kerasish_index]
    tree.groups[_GROUP] = {
        "name": optimizer.name,
        _CLASS: type(optimizer).__name__,
        _WEIGHTS: [path for path, _ in updated],
    }
    for i, variable in enumerate(optimizer._kerasish_state_for([v for _, v in updated])):
        tree.add(f"{_GROUP}/{i}", variable)


def _is_same_kind(optimizer: Any, attributes: dict[str, Any]) -> bool:
    if _CLASS in attributes:
        return attributes[_CLASS] == type(optimizer).__name__
    # Keras records only a name, which by default comes from the class.
    name = re.sub(r"_\d+$", "", str(attributes.get("name", ""))).lower()
    known = family.members.get(naming.snake_case(name))
    return known is None or known is type(optimizer)


def find(tree: Tree, model: Any) -> tuple[list[Variable], list[Array]] | None:
    """The weights that the file has optimizer state for, and that state, if it fits."""
    optimizer, arrays = getattr(model, "optimizer", None), numbered_arrays(tree, _GROUP)
    if optimizer is None or not arrays or not _is_same_kind(optimizer, tree.groups[_GROUP]):
        return None
    by_path = dict(weights_by_path(model))
    paths = tree.groups[_GROUP].get(_WEIGHTS)
    if paths is None:
        trained = set(model.trainable_weights)
        weights = [variable for variable in by_path.values() if variable in trained]
    elif by_path.keys() >= set(paths):
        weights = [by_path[path] for path in paths]
    else:
        return None
    shapes = optimizer._kerasish_state_shapes(weights)
    fits = shapes == [array.shape for array in arrays] and all(
        a.dtype.kind in "iuf" for a in arrays
    )
    return (weights, arrays) if fits else None


def restore(model: Any, weights: list[Variable], arrays: list[Array]) -> None:
    optimizer = model.optimizer
    optimizer._kerasish_keep_only(weights)
    for variable, array in zip(optimizer._kerasish_state_for(weights), arrays, strict=True):
        variable.assign(array.values)
