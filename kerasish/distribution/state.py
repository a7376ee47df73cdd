"""Keeps a model's state the same in every process."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, ranks
from kerasish.base.context import context
from kerasish.base.digests import digest
from kerasish.data.unread import mark_of
from kerasish.distribution.shard import Shard
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.optimizers import Optimizer
from kerasish.tensors import collective_checks
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder
from kerasish.training.protocol import Trainable


def digest_of(leaves: Sequence[Any]) -> str:
    return digest("".join(map(mark_of, leaves)).encode())


def _replicated(variables: Iterable[Variable]) -> list[Variable]:
    return [v for v in variables if not getattr(v, "is_sharded", False)]


def _take_from_first(variables: Sequence[Variable]) -> None:
    with collective_checks.exchanging("the copying of rank 0's weights"):
        values = kernels.from_first([v.storage for v in variables])
    with context.setting(transaction=None):
        for variable, value in zip(variables, values, strict=True) if ranks.rank() else ():
            variable.assign(value)


def make_equal(what: str, variables: Sequence[Variable]) -> None:
    """If they differ, they become rank 0's."""
    variables = _replicated(variables)
    layout = digest(repr([(v.shape, v.dtype) for v in variables]).encode())
    doing = f"a comparison of {what}, with {len(variables)} variables (of layout {layout})"
    if len(set(collective_checks.check(doing, digest_of([v.storage for v in variables])))) > 1:
        _take_from_first(variables)


def parts_of(model: Trainable) -> list[StateHolder]:
    holders: list[Any] = [model]
    seen = {id(model)}
    for holder in holders:
        for _, item in holder._kerasish_holdings():
            if isinstance(item, StateHolder) and id(item) not in seen:
                seen.add(id(item))
                holders.append(item)
    return holders


def align(model: Trainable) -> None:
    """Gives every process rank 0's weights, vocabularies and optimizer state."""
    weights, parts = model.weights, parts_of(model)
    optimizers = [part for part in parts if isinstance(part, Optimizer)]
    adapted = [part for part in parts if isinstance(part, HasAdaptedState)]
    states = [layer._kerasish_adapted() for layer in adapted]
    places = {weight: i for i, weight in enumerate(weights)}
    # Rank 0 alone may have loaded a file, and so have optimizer state that the others lack.
    known = [[places[v] for v in one._kerasish_index if v in places] for one in optimizers]
    doing = f"a model of {len(weights)} weights and {len(optimizers)} optimizers"
    heard = collective_checks.check(doing, [known, digest(json.dumps(states).encode())])
    if len({theirs for _, theirs in heard}) > 1:  # As after an unseeded split, or from a set.
        own = None if ranks.rank() else states
        states = collective_checks.check("the copying of vocabularies", own)[0]
        for layer, first in zip(adapted, states, strict=True) if ranks.rank() else ():
            layer._kerasish_restore_adapted(first)
    for optimizer, indices in zip(optimizers, heard[0][0], strict=True):
        if indices and not optimizer.built:
            optimizer._meet([weights[i] for i in indices])
    make_equal("the models", [*weights, *(v for one in optimizers for v in one.variables)])


def reconcile(shard: Shard, weights: Sequence[Variable], assigned: set[Variable]) -> None:
    """What a step has assigned from its own rows becomes the mean over processes."""
    doing = "a comparison of what the step assigned"
    weights = _replicated(weights)
    own = {i: digest_of([v.storage]) for i, v in enumerate(weights) if v in assigned}
    heard = collective_checks.check(doing, own)
    places = sorted(set().union(*heard))
    differing = [weights[int(i)] for i in places if len({theirs.get(i) for theirs in heard}) > 1]
    floats = [v for v in differing if v.dtype in dtypes.FLOATS]
    means = shard.means(doing, [v.storage for v in floats])
    for variable, mean in zip(floats, means, strict=True):
        variable.assign(mean)
    _take_from_first([v for v in differing if v.dtype not in dtypes.FLOATS])
