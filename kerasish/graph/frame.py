"""What the calls inside one outermost call share, and how tensors cross its boundary."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.types import Nest, Tensor

_stamps = itertools.count(1)


class Frame:
    """Inside a frame, tensors are plain, and ops skip the checks that users' arguments need."""

    __slots__ = (
        "_token",
        "exposing",
        "frozen",
        "instead",
        "losses",
        "masked",
        "observer",
        "rows",
        "stamp",
        "training",
    )

    def __init__(self, training: bool | None = None) -> None:
        self.stamp = next(_stamps)
        self.training = training
        self.exposing = False  # Whether the running `call` gets tensors as users do outside.
        self.rows = 1  # Of the batch, in a built-in step.
        self.frozen = False  # Whether an enclosing layer is.
        self.masked = False  # Whether any tensor has a mask. If none has, no layer looks for one.
        self.losses: list[tuple[Any, Tensor]] = []
        # What a rewritten plan runs in place of some layers' `call`, by the layer's id.
        self.instead: dict[int, Callable[..., Tensor]] | None = None
        self.observer: Callable[[Any, Nest], None] | None = None

    def __enter__(self) -> "Frame":
        self._token = current_frame.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        current_frame.reset(self._token)


current_frame: ContextVar[Frame | None] = ContextVar("current_frame", default=None)


def plain(x: Any) -> Any:
    return kernels.alias(x) if kernels.is_exposed(x) else x


def exposed(outputs: Nest, given: Nest = ()) -> Nest:
    """`outputs` as users get them. The caller's own tensors, in `given`, are left as they are."""
    theirs = set(map(id, nest.flatten(given)))

    def expose(x: Any) -> Any:
        if not kernels.is_tensor(x):
            return x
        return kernels.expose(kernels.alias(x) if id(x) in theirs else x)

    return nest.map_leaves(expose, outputs)


def for_user_code(tensors: Nest) -> Nest:
    """Exposed aliases, for a user's function that the library calls with its own tensors."""
    return exposed(tensors, tensors)


def for_exposed_caller(
    frame: Frame, function: Callable[..., Any], args: tuple, kwargs: dict
) -> Any:
    """Calls `function` on plain tensors, and exposes what it returns."""
    was_exposing, frame.exposing = frame.exposing, False
    try:
        inner_args, inner_kwargs = nest.map_leaves(plain, (args, kwargs))
        return exposed(function(*inner_args, **inner_kwargs), (args, kwargs))
    finally:
        frame.exposing = was_exposing


def at_boundary(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function` inside a frame, making one if there is none."""
    frame = current_frame.get()
    if frame is None:
        with Frame() as frame:
            return for_exposed_caller(frame, function, args, kwargs)
    return (
        for_exposed_caller(frame, function, args, kwargs)
        if frame.exposing
        else function(*args, **kwargs)
    )
