"""The order in which Keras 2 lists layers and weights, on which its files rely.

It goes attribute by attribute, however late a list was filled, and through a dict by sorted keys.
"""

from typing import Any

from kerasish.base import nest
from kerasish.tracking.containers import layers_of
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import own_variables, split_holdings
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import attributes_of, search


def _in_order(owner: Any, parts: list[Any]) -> list[Any]:
    if len(parts) < 2 or getattr(owner, "_kerasish_graph_layers", list)():
        return parts
    times = owner._kerasish_ledger.assigned_at
    listed = []
    for name, value in sorted(attributes_of(owner), key=lambda item: times.get(item[0], 0)):
        if any(search(value, name, set(), owner)):
            listed += nest.flatten(value)
    ranks = {id(item): i for i, item in reversed(list(enumerate(listed)))}
    is_plain = all(id(part) in ranks for part in parts)  # Or Keras 2 had no such container.
    return sorted(parts, key=lambda part: ranks[id(part)]) if is_plain else parts


def layers(owner: Any) -> list[Any]:
    return _in_order(owner, layers_of(owner))


def half(owner: Any, trainable: bool, by_keras_3: bool, seen: set[int]) -> list[Variable]:
    """Keras's `trainable_weights` or `non_trainable_weights`.

    Only a Keras 2 model puts its sub-layers' weights before its own.
    """
    if id(owner) in seen or (trainable and not owner.trainable):
        return []
    seen.add(id(owner))
    is_old_model = hasattr(owner, "_kerasish_graph") and not by_keras_3
    if is_old_model and not owner.trainable:
        return owner.non_trainable_weights
    own = [variable for _, variable in own_variables(owner._kerasish_holdings())]
    own = [
        v for v in own if ((v.trainable or v.lora_role == "base") and owner.trainable) == trainable
    ]
    parts = split_holdings(owner)[0]
    parts = parts if by_keras_3 else _in_order(owner, parts)
    inner = [v for part in parts for v in half(part, trainable, by_keras_3, seen)]
    return inner + own if is_old_model else own + inner


def trainable_weights(model: Any) -> list[Variable]:
    return unique(half(model, True, False, set()))
