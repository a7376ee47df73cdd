"""What a trace must be told of, because it cannot see it among the kernels."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Protocol, cast

from kerasish.backend import shares
from kerasish.backend.selection import kernels
from kerasish.base.checks import Function
from kerasish.base.seeds import Seed, next_seed
from kerasish.base.types import Tensor

Tensors = Sequence[Tensor]


class Tracer(Protocol):
    """All tensors are plain and in flat lists. The functions may close over others."""

    def draw(self, kernel: str, arguments: tuple, seed: Seed) -> Tensor:
        """`kernels.<kernel>(*arguments, next_seed(seed))`, with a new seed at each run."""

    def while_loop(
        self,
        goes_on: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        carried: Tensors,
        **options: bool,
    ) -> Tensors:
        """`options` are `swap_memory` and `recompute`."""

    def scan(
        self,
        step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
        carried: Tensors,
        xs: Tensors,
        **options: bool,
    ) -> tuple[Tensors, Tensors]:
        """`step(carried, rows)` gives `(carried, ys)` for each row of the one or more `xs`.

        Returns the last `carried` and the stacked `ys`. The number of rows may be free, or 0.
        """

    def cond(
        self, pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]
    ) -> Tensors: ...

    def operator(
        self,
        name: str,
        forward: Callable[[Tensors], Tensors],
        gradient: Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]],
        inputs: Tensors,
    ) -> Tensors:
        """`gradient` takes the upstream gradients, the outputs and the inputs."""


current_tracer: ContextVar[Tracer | None] = ContextVar("current_tracer", default=None)


def is_tracing() -> bool:
    return current_tracer.get() is not None


def draw(kernel: str, *arguments: Any, seed: Seed) -> Tensor:
    """A random tensor from the kernel of that name."""
    if shares.current.get():
        return shares.draw(kernel, arguments, seed)
    tracer = current_tracer.get()
    if tracer is None:
        return getattr(kernels, kernel)(*arguments, next_seed(seed))
    return tracer.draw(kernel, arguments, seed)


def fused_recurrence(*arguments: Any) -> tuple[Tensor, list[Tensor]] | None:
    """The kernel of that name. A tracer may keep it as one operator, whose length is free."""
    return getattr(current_tracer.get(), "fused_recurrence", kernels.fused_recurrence)(*arguments)


def paused() -> AbstractContextManager[Any]:
    """Inside, tensors are real and nothing is recorded: for what happens once, such as a build."""
    return getattr(current_tracer.get(), "paused", nullcontext)()


def afterwards(action: Callable[[], Any]) -> None:
    """Has `action` done when the trace ends, if one is under way whose tensors must not last."""
    getattr(current_tracer.get(), "cleanups", []).append(action)


# By the names that saved graphs call them, which therefore stay as they are.
KEPT_WHOLE: dict[str, Callable[..., Any]] = {}


def kept_whole(name: str) -> Callable[[Function], Function]:
    """For an op or a layer's method that computes on the host, from values or from sizes.

    Where a trace cannot look inside, it records one operator, and each run calls the function.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if (whole := getattr(current_tracer.get(), "whole", None)) is None:
                return function(*args, **kwargs)
            return whole(name, function, args, kwargs)

        KEPT_WHOLE[name] = call
        return cast(Function, call)

    return decorate
