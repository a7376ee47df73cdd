"""What a trace must be told of, because it cannot see it among the kernels."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from kerasish.backend.selection import kernels
from kerasish.base import registry
from kerasish.base.checks import Function
from kerasish.base.context import context
from kerasish.base.seeds import Seed
from kerasish.base.types import Tensor
from kerasish.tensors import batch


def is_tracing() -> bool:
    return context.tracer is not None


def draw(kernel: str, *arguments: Any, seed: Seed) -> Tensor:
    """A random tensor from the kernel of that name."""
    tracer = context.tracer
    if tracer is None:
        make = getattr(kernels, kernel)
        return batch.draw_for_rows(lambda drawn: make(*arguments, drawn), arguments[0], seed)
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


class _Functions(dict[str, Callable[..., Any]]):
    def __contains__(self, name: object) -> bool:
        if not super().__contains__(name):  # An op of that name may not have been loaded yet.
            for home in "ops", "random":
                getattr(registry.namespace(home), str(name), None)
        if not super().__contains__(name):  # Or a layer.
            preprocessing = registry.namespace("layers").preprocessing
            for home in preprocessing.LAZY:
                getattr(preprocessing, home)
        return super().__contains__(name)


# By the names that saved graphs call them, which therefore stay as they are.
KEPT_WHOLE = _Functions()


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
