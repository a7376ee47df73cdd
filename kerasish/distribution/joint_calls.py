"""The calls that all processes make together."""

import functools
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import Any, TypeVar, cast

from kerasish.base import ranks, seeds
from kerasish.base.context import context
from kerasish.tensors import collective_checks
from kerasish.training.protocol import Trainable

Call = TypeVar("Call", bound=Callable[..., Any])


def joint(method: Call) -> Call:
    """For a method of `Model` that all processes enter together, and leave or fail together."""
    if ranks.count() == 1:
        return method
    from kerasish.distribution.state import align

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

    return cast(Call, run)
