"""Sees each operator that torch runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from kerasish.backend.torch import private

Handler = Callable[[Any, tuple, dict[str, Any]], object]  # Of an operator and its arguments.


@cache
def _mode() -> type:
    class Intercepting(private.DispatchMode):
        def __init__(self, handler: Handler) -> None:
            super().__init__()
            self.handler = handler

        def __torch_dispatch__(
            self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
        ) -> object:
            return self.handler(func, args, kwargs or {})

    return Intercepting


def intercepting(handler: Handler) -> AbstractContextManager[object]:
    return _mode()(handler)
