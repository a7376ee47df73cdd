"""Data-parallel runs: every process reads each batch, and computes its own rows of it."""

import functools
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import Any, TypeVar, cast

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, ranks, seeds, text
from kerasish.base.context import context
from kerasish.base.types import Logs, Nest
from kerasish.distribution.dividing import Divider
from kerasish.distribution.state import align, digest_of
from kerasish.tensors import collective_checks
from kerasish.training import termination
from kerasish.training.executors import Executor, Run
from kerasish.training.protocol import Trainable
from kerasish.training.step import Step
from kerasish.training.strategy import Strategy

Method = TypeVar("Method", bound=Callable[..., Any])


def joint(method: Method) -> Method:
    """For a method of `Model` that all processes enter together, and leave or fail together."""
    if ranks.count() == 1:
        return method

    @functools.wraps(method)
    def run(model: Trainable, *args: Any, **kwargs: Any) -> Any:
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

    def __init__(self) -> None:
        self.dividers: dict[Step, Divider] = {}  # Each serves its step for one pass.
        self.heard = termination.NOTHING

    def around(self, executor: Executor) -> Run:
        def run(batch: Nest, rows: int) -> Logs:
            if (step := executor.step) not in self.dividers:
                self.dividers[step] = Divider(step)
            return _run_step(self.dividers[step], batch, rows)

        return run

    def begin_pass(self, model: Trainable) -> None:
        align(model)
        self.dividers.clear()

    def stops(self, model: Trainable, flag: str, position: int) -> bool:
        doing = f"the check of {flag} at step or epoch {position + 1}"
        notes = collective_checks.check(doing, [bool(getattr(model, flag)), termination.heard()])
        vars(model)[flag], self.heard = map(max, zip(*notes, strict=True))
        return getattr(model, flag)

    def signal(self) -> int:
        return self.heard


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


def _run_step(divider: Divider, batch: Nest, rows: int) -> Logs:
    """Runs the step once all processes have the same batch and seeds."""
    step, stream, leaves = divider.step, seeds.global_stream(), nest.flatten(batch)
    token = digest_of(nest.flatten(kernels.library_random_state()))
    note = [digest_of(leaves), rows, token, stream.seed, stream.draws]
    heard = collective_checks.check(f"a {step.method} on a batch of {len(leaves)} parts", note)
    _, rows, token, stream.seed, stream.draws = heard[0]
    with collective_checks.failing_together():
        if any(theirs[:2] != heard[0][:2] for theirs in heard):
            batch = _batch_of_first(batch)
            step.model._kerasish_compiled.warn_once(
                "The processes read different batches, so all use rank 0's. Give each the whole "
                "data, with no DistributedSampler. To save the copying, seed its random choices.",
            )
        return divider(batch, rows, token)
