"""The one place that decides which weights train."""

import math
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from kerasish.tracking.variable import Variable

# What the outermost query has already asked of whom, so that cycles end.
_asked: ContextVar[set[tuple[int, str]] | None] = ContextVar("asked", default=None)


def unique(items: Iterable[Any]) -> list[Any]:
    """The first occurrence of each object, by identity."""
    return list({id(item): item for item in items}.values())


def _ask(sub_layers: Sequence[Any], attribute: str) -> list[Variable]:
    asked = _asked.get()
    assert asked is not None
    weights = []
    for layer in sub_layers:
        if (id(layer), attribute) not in asked:
            asked.add((id(layer), attribute))
            weights += getattr(layer, attribute)
    return weights


def _gather(
    sub_layers: Sequence[Any], extra_variables: Sequence[Variable], halves: Sequence[bool]
) -> list[Variable]:
    if not sub_layers:
        return unique([v for half in halves for v in extra_variables if bool(v.trainable) is half])
    token = _asked.set(set()) if _asked.get() is None else None
    try:
        weights = []
        for trainable in halves:
            weights += _ask(
                sub_layers, "trainable_weights" if trainable else "non_trainable_weights"
            )
            weights += [v for v in extra_variables if bool(v.trainable) is trainable]
        return unique(weights)
    finally:
        if token:
            _asked.reset(token)


def gather_trainable_weights(
    trainable: bool, sub_layers: Sequence[Any], extra_variables: Sequence[Variable]
) -> list[Variable]:
    """The sub-layers' trainable weights, then the trainable extras. Nothing if frozen."""
    return _gather(sub_layers, extra_variables, [True]) if trainable else []


def gather_non_trainable_weights(
    trainable: bool, sub_layers: Sequence[Any], extra_variables: Sequence[Variable]
) -> list[Variable]:
    """The sub-layers' non-trainable weights, then the non-trainable extras.

    A frozen owner lists first what it would otherwise train. A variable that some other
    sub-layer still trains is left out.
    """
    weights = _gather(sub_layers, extra_variables, [False] if trainable else [True, False])
    if _asked.get() is not None:  # The outermost query leaves them out for all.
        return weights
    trained = set(map(id, gather_trainable_weights(trainable, sub_layers, extra_variables)))
    return [variable for variable in weights if id(variable) not in trained]


def count_params(weights: Iterable[Variable]) -> int:
    """The number of scalars, with each variable counted once."""
    return sum(math.prod(variable.shape) for variable in unique(weights))
