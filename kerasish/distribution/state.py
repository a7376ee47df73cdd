"""Keeps a model's state, and a batch that is not divided, the same in every process."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks, text
from kerasish.base.context import context
from kerasish.base.digests import digest
from kerasish.base.types import Nest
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
    return [v for v in variables if not v.is_sharded]


def _layout_of(variables: Sequence[Variable]) -> str:
    return digest(repr([(v.shape, v.dtype) for v in variables]).encode())


def _take_from_first(variables: Sequence[Variable]) -> None:
    with collective_checks.exchanging("the copying of rank 0's weights"):
        values = kernels.from_first([v.storage for v in variables])
    with context.setting(transaction=None):
        for variable, value in zip(variables, values, strict=True) if ranks.rank() else ():
            variable.assign(value)


def make_equal(what: str, variables: Sequence[Variable]) -> None:
    """If they differ, they become rank 0's."""
    variables = _replicated(variables)
    layout = _layout_of(variables)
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

    def variables() -> list[Variable]:
        return _replicated([*weights, *(v for one in optimizers for v in one.variables)])

    values = _layout_of(held := variables()), digest_of([v.storage for v in held])
    heard = collective_checks.check(doing, [known, digest(json.dumps(states).encode()), values])
    if all(theirs == heard[0] for theirs in heard):
        return
    if len({theirs for _, theirs, _ in heard}) > 1:  # As after an unseeded split, or from a set.
        own = None if ranks.rank() else states
        states = collective_checks.check("the copying of vocabularies", own)[0]
        for layer, first in zip(adapted, states, strict=True) if ranks.rank() else ():
            layer._kerasish_restore_adapted(first)
    for optimizer, indices in zip(optimizers, heard[0][0], strict=True):
        if indices and not optimizer.built:
            optimizer._meet([weights[i] for i in indices])
    make_equal("the models", variables())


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


def _described(leaf: Any) -> Any:
    if kernels.is_tensor(leaf):
        return {"shape": list(leaf.shape), "dtype": kernels.dtype(leaf)}
    if not text.is_text(leaf):
        return None
    strings = [[x.decode("latin-1")] if isinstance(x, bytes) else str(x) for x in leaf.flat]
    return {"shape": list(leaf.shape), "strings": strings}


def _rebuilt(described: Any) -> Any:
    if described is None or "dtype" in described:
        return described and kernels.full(tuple(described["shape"]), 0, described["dtype"])
    strings = [x if isinstance(x, str) else x[0].encode("latin-1") for x in described["strings"]]
    return np.array(strings, object).reshape(described["shape"])


def batch_of_first(batch: Nest) -> Nest:
    leaves, doing = nest.flatten(batch), "the copying of rank 0's batch"
    own = None if ranks.rank() else list(map(_described, leaves))
    first = collective_checks.check(doing, own)[0]
    leaves = list(map(_rebuilt, first)) if ranks.rank() else leaves
    collective_checks.check(doing)  # Making room may have failed.
    with collective_checks.exchanging(doing):
        tensors = iter(kernels.from_first(list(filter(kernels.is_tensor, leaves))))
    if not ranks.rank():
        return batch
    return nest.pack(batch, [next(tensors) if kernels.is_tensor(x) else x for x in leaves])


def same_batch(batch: Nest) -> Nest:
    """For a step that every process runs whole. Random rows could lead them different ways."""
    marks = collective_checks.check("a comparison of whole batches", digest_of(nest.flatten(batch)))
    return batch if len(set(marks)) == 1 else batch_of_first(batch)
