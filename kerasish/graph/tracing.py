"""What a trace must be told of, because it cannot see it among the kernels."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from kerasish.backend import shares
from kerasish.backend.convert import as_tensor
from kerasish.backend.selection import kernels
from kerasish.base.checks import Function
from kerasish.base.context import context
from kerasish.base.execution import Execution
from kerasish.base.seeds import Seed, next_seed
from kerasish.base.types import Tensor
from kerasish.tracking.variable import HostScalar

Tensors = Sequence[Tensor]


class Tracer(Execution):
    """All tensors are plain and in flat lists. The functions may close over others."""

    defers_checks = True

    def paused(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def afterwards(self, action: Callable[[], Any]) -> None:
        """Has `action` done when the trace ends, if its tensors must not last."""

    def making_variable(self, name: str | None) -> None:
        """May refuse."""

    def opening_tape(self) -> None:
        """May refuse."""

    def read_number(self, variable: HostScalar) -> Tensor:
        return as_tensor(self.number(lambda: variable.number), variable.dtype)

    def fused_recurrence(self, *arguments: Any) -> tuple[Tensor, list[Tensor]] | None:
        """It may keep the kernel as one operator, whose length is free."""
        return kernels.fused_recurrence(*arguments)

    def whole(self, name: str, function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        """See `kept_whole`."""
        return function(*args, **kwargs)

    def draw(self, kernel: str, arguments: tuple, seed: Seed) -> Tensor:
        """`kernels.<kernel>(*arguments, next_seed(seed))`, with a new seed at each run."""
        raise NotImplementedError

    def while_loop(
        self,
        goes_on: Callable[[Tensors], Tensor],
        body: Callable[[Tensors], Tensors],
        carried: Tensors,
        **options: bool,
    ) -> Tensors:
        """`options` are `swap_memory` and `recompute`."""
        raise NotImplementedError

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
        raise NotImplementedError

    def cond(
        self, pred: Tensor, if_true: Callable[[], Tensors], if_false: Callable[[], Tensors]
    ) -> Tensors:
        raise NotImplementedError

    def operator(
        self,
        name: str,
        forward: Callable[[Tensors], Tensors],
        gradient: Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]],
        inputs: Tensors,
    ) -> Tensors:
        """`gradient` takes the upstream gradients, the outputs and the inputs."""
        raise NotImplementedError


def is_tracing() -> bool:
    return context.tracer is not None


def draw(kernel: str, *arguments: Any, seed: Seed) -> Tensor:
    """A random tensor from the kernel of that name."""
    if context.shard:
        return shares.draw(kernel, arguments, seed)
    tracer = context.tracer
    if tracer is None:
        return getattr(kernels, kernel)(*arguments, next_seed(seed))
    return tracer.draw(kernel, arguments, seed)


def fused_recurrence(*arguments: Any) -> tuple[Tensor, list[Tensor]] | None:
    """The kernel of that name. A tracer may keep it as one operator, whose length is free."""
    return (context.tracer or kernels).fused_recurrence(*arguments)


def paused() -> AbstractContextManager[Any]:
    """Inside, tensors are real and nothing is recorded: for what happens once, such as a build."""
    return context.tracer.paused() if context.tracer else nullcontext()


def afterwards(action: Callable[[], Any]) -> None:
    """Has `action` done when the trace ends, if one is under way whose tensors must not last."""
    if context.tracer:
        context.tracer.afterwards(action)


# By the names that saved graphs call them, which therefore stay as they are.
KEPT_WHOLE: dict[str, Callable[..., Any]] = {}


def kept_whole(name: str) -> Callable[[Function], Function]:
    """For an op or a layer's method that computes on the host, from values or from sizes.

    Where a trace cannot look inside, it records one operator, and each run calls the function.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if context.tracer is None:
                return function(*args, **kwargs)
            return context.tracer.whole(name, function, args, kwargs)

        KEPT_WHOLE[name] = call
        return cast(Function, call)

    return decorate
