"""Data-parallel runs: every process reads each batch, and computes its own rows of it."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TypeVar, cast

import numpy as np

from kerasish.backend import collective_checks, shares
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, ranks, seeds, text
from kerasish.base.context import context
from kerasish.base.types import Logs, Nest
from kerasish.distribution import dividing
from kerasish.layers import torch_modules
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.optimizers import Optimizer
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable
from kerasish.training.step import Step
from kerasish.training.strategy import Strategy

Method = TypeVar("Method", bound=Callable[..., Any])


class _Walk:
    """What a step needs to know of a model, gathered again only if some state has changed."""

    def __init__(self, model: Any) -> None:
        self.gather(model)

    def gather(self, model: Any) -> None:
        self.weights: list[Variable] = model.weights
        self.uses_torch, self.time = torch_modules.are_in(model), structure.version

    def catch_up(self, model: Any) -> None:
        """Weights that a step has built become rank 0's: another generator may have drawn them."""
        if self.time != structure.version:
            old = set(self.weights)
            self.gather(model)
            new = [v for v in self.weights if v not in old]
            if new and _differ("a comparison of new weights", new):
                _take_from_first(new)


def joint(method: Method) -> Method:
    """For a method of `Model` that all processes enter together, and leave or fail together."""
    if ranks.count() == 1:
        return method

    @functools.wraps(method)
    def run(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not ranks.together():
            return method(model, *args, **kwargs)
        if context.shard:  # From inside a step, so with this process's rows.
            with ranks.alone():
                return method(model, *args, **kwargs)
        stream = seeds.global_stream()
        stream.seed, stream.draws = collective_checks.arrive(
            method.__name__, [stream.seed, stream.draws]
        )[0]
        with ExitStack() as stack:
            stack.enter_context(collective_checks.failing_together())
            if ranks.rank():
                muted = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
                stack.enter_context(redirect_stdout(muted))
                stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))
            result = method(model, *args, **kwargs)
            if method.__name__ == "fit":  # The last callbacks may have changed something.
                align(model)
            collective_checks.check(f"the end of {method.__name__}")
            return result

    return cast(Method, run)


class Replicated(Strategy):
    """Every process has all the weights."""

    needs_eager_steps = True

    def around(self, executor: Executor) -> Run:
        return lambda batch, rows: _run_step(executor.step, self.walk, batch, rows)

    def begin_pass(self, model: Trainable) -> None:
        align(model)
        self.walk = _Walk(model)

    def stops(self, model: Trainable, flag: str, position: int) -> bool:
        doing = f"the check of {flag} at step or epoch {position + 1}"
        vars(model)[flag] = any(collective_checks.check(doing, bool(getattr(model, flag))))
        return getattr(model, flag)


# --- The same state everywhere.


def _digest(leaves: Sequence[Any]) -> str:
    def content(x: Any) -> Any:
        if kernels.is_tensor(x):
            return np.ascontiguousarray(kernels.to_numpy(x))
        return repr(x.tolist() if text.is_text(x) else x).encode()

    return shares.hash_of("".join(shares.hash_of(content(x)) for x in leaves).encode())


def _differ(what: str, variables: Sequence[Variable]) -> bool:
    layout = shares.hash_of(repr([(v.shape, v.dtype) for v in variables]).encode())
    doing = f"{what}, with {len(variables)} variables (of layout {layout})"
    return len(set(collective_checks.check(doing, _digest([v.storage for v in variables])))) > 1


def _take_from_first(variables: Sequence[Variable]) -> None:
    with collective_checks.exchanging("the copying of rank 0's weights"):
        values = kernels.from_first([v.storage for v in variables])
    with context.setting(transaction=None):
        for variable, value in zip(variables, values, strict=True) if ranks.rank() else ():
            variable.assign(value)


def _parts_of(model: Any) -> list[Any]:
    holders, seen = [model], {id(model)}
    for holder in holders:
        for _, item in holder._kerasish_holdings():
            if isinstance(item, StateHolder) and id(item) not in seen:
                seen.add(id(item))
                holders.append(item)
    return holders


def align(model: Any) -> None:
    """Gives every process rank 0's weights, vocabularies and optimizer state."""
    weights, parts = model.weights, _parts_of(model)
    optimizers = [part for part in parts if isinstance(part, Optimizer)]
    adapted = [part for part in parts if isinstance(part, HasAdaptedState)]
    states = [layer._kerasish_adapted() for layer in adapted]
    places = {weight: i for i, weight in enumerate(weights)}
    # Rank 0 alone may have loaded a file, and so have optimizer state that the others lack.
    known = [[places[v] for v in one._kerasish_index if v in places] for one in optimizers]
    doing = f"a model of {len(weights)} weights and {len(optimizers)} optimizers"
    heard = collective_checks.check(doing, [known, shares.hash_of(json.dumps(states).encode())])
    if len({digest for _, digest in heard}) > 1:  # As after an unseeded split, or from a set.
        states = collective_checks.check(
            "the copying of vocabularies", None if ranks.rank() else states
        )[0]
        for layer, first in zip(adapted, states, strict=True) if ranks.rank() else ():
            layer._kerasish_restore_adapted(first)
    for optimizer, indices in zip(optimizers, heard[0][0], strict=True):
        if indices and not optimizer.built:
            optimizer._meet([weights[i] for i in indices])
    state = [*weights, *(v for optimizer in optimizers for v in optimizer.variables)]
    if _differ("a comparison of the models", state):
        _take_from_first(state)


def _reconcile(weights: Sequence[Variable], changed: Callable[[Variable], bool]) -> None:
    """What a step has assigned from its own rows becomes the mean over processes."""
    doing = "a comparison of what the step assigned"
    heard = collective_checks.check(
        doing, {i: _digest([v.storage]) for i, v in enumerate(weights) if changed(v)}
    )
    places = sorted(set().union(*heard))
    differing = [weights[int(i)] for i in places if len({theirs.get(i) for theirs in heard}) > 1]
    floats = [v for v in differing if v.dtype in dtypes.FLOATS]
    for variable, mean in zip(
        floats, shares.means(doing, [v.storage for v in floats]), strict=True
    ):
        variable.assign(mean)
    _take_from_first([v for v in differing if v.dtype not in dtypes.FLOATS])


# --- A step.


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


def _batch_of_first(batch: Nest) -> Nest:
    leaves, doing = nest.flatten(batch), "the copying of rank 0's batch"
    first = collective_checks.check(doing, None if ranks.rank() else list(map(_described, leaves)))[
        0
    ]
    leaves = list(map(_rebuilt, first)) if ranks.rank() else leaves
    collective_checks.check(doing)  # Making room may have failed.
    with collective_checks.exchanging(doing):
        tensors = iter(kernels.from_first(list(filter(kernels.is_tensor, leaves))))
    if not ranks.rank():
        return batch
    return nest.pack(batch, [next(tensors) if kernels.is_tensor(x) else x for x in leaves])


def _run_step(step: Step, walk: _Walk, batch: Nest, rows: int) -> Logs:
    """Runs the step on this process's rows of the batch."""
    model, stream, leaves = step.model, seeds.global_stream(), nest.flatten(batch)
    token = _digest(nest.flatten(kernels.library_random_state()))
    note = [_digest(leaves), rows, token, stream.seed, stream.draws]
    heard = collective_checks.check(f"a {step.method} on a batch of {len(leaves)} parts", note)
    _, rows, token, stream.seed, stream.draws = heard[0]
    with ExitStack() as stack:
        stack.enter_context(collective_checks.failing_together())
        if any(theirs[:2] != heard[0][:2] for theirs in heard):
            batch = _batch_of_first(batch)
            model._kerasish_compiled.warn_once(
                "The processes read different batches, so all use rank 0's. Give each the whole "
                "data, with no DistributedSampler. To save the copying, seed its random choices.",
            )
        walk.catch_up(model)
        obstacle = stack.enter_context(
            dividing.obstacle(step, batch, rows, lambda: walk.catch_up(model))
        )
        share = shares.Share.of(rows, divided=not obstacle)
        prints = {v: kernels.fingerprint(v.storage) for v in walk.weights}

        def changed(v: Variable) -> bool:
            is_as_before = id(v) in share.updated or kernels.fingerprint(v.storage) == prints[v]
            return (
                v in (context.transaction.before if context.transaction else ()) or not is_as_before
            )

        with shares.sharing(share), _own_library_draws(share, token):
            logs = dividing.run_share(step, batch, walk.uses_torch)
            _reconcile(walk.weights, changed)  # Its meeting also tells that all have succeeded.
        walk.catch_up(model)
        if obstacle:
            model._kerasish_compiled.warn_once(
                f"{obstacle} For now every process computes whole batches, which is no faster "
                "than one."
            )
    return logs


@contextmanager
def _own_library_draws(share: shares.Share, token: str) -> Iterator[None]:
    """Dropout in torch modules differs between processes, and follows from rank 0's state alone."""
    if not (ranks.rank() and share.weight):
        yield
        return
    state = kernels.library_random_state()
    kernels.seed_library(seeds.next_seed(int(token, 16) + ranks.rank()))
    try:
        yield
    finally:
        kernels.set_library_random_state(state)
