"""Runs users' modules on plain tensors: they are written for torch, where `x += y` changes `x`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from kerasish.backend.torch import private
from kerasish.backend.torch.user_tensor import alias, as_user_tensor, is_user_tensor, make_plain
from kerasish.base import nest, torch_objects
from kerasish.base.context import context

Prepare = Callable[[Any], Any]


class PlainCall:
    """Stands around a module's call. A hook would turn off torch's fast paths, and be pickled."""

    def __init__(self, module: nn.Module, prepare: Prepare) -> None:
        self._outer = private.call_wrapper_of(module)
        self._run = self._outer or private.unwrapped_call_of(module)
        self._module, self._prepare = module, prepare

    def __reduce__(self) -> tuple:
        return type(None), ()

    @contextmanager
    def installed(self) -> Iterator[None]:
        private.set_call_wrapper(self._module, self)
        try:
            yield
        finally:
            if private.call_wrapper_of(self._module) is self:
                private.set_call_wrapper(self._module, self._outer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._run(*args, **kwargs)
        given = list(filter(is_user_tensor, nest.flatten((args, kwargs))))
        if not given:
            return self._run(*args, **kwargs)
        if any(self._prepare(x) is not x for x in given):
            args, kwargs = nest.map_leaves(self._prepare, (args, kwargs))
        # The very same tensors and containers: a module may compare them, or add to a cache.
        for x in given:
            make_plain(x)
        try:
            result = (self._run if context.tracer is None else self._traced)(*args, **kwargs)
        finally:
            for x in given:
                as_user_tensor(x)
        return self._user_results(result)

    def _traced(self, *args: Any, **kwargs: Any) -> Any:
        """A pretrained model may ask about free sizes as a built-in layer may: each run checks."""
        if (running := context.call) is None or not torch_objects.is_pretrained(self._module):
            return self._run(*args, **kwargs)
        outer, running.in_user_code = running.in_user_code, False
        try:
            return self._run(*args, **kwargs)
        finally:
            running.in_user_code = outer

    def _user_results(self, result: Any) -> Any:
        """One without a history may be the module's own, such as a count, which must stay plain."""
        if isinstance(result, Tensor):
            return as_user_tensor(result if result.grad_fn else alias(result))
        if type(result) is tuple:
            return tuple(map(self._user_results, result))
        if result is None:
            return None
        kept = {id(x) for part in self._module.modules() for x in vars(part).values()}
        kept.update(map(id, self._module.buffers()))
        for x in nest.flatten(result):  # In place, since its container may be of any class.
            if isinstance(x, Tensor) and id(x) not in kept:
                as_user_tensor(x)
        return result


def _entry_points(module: nn.Module) -> Iterator[nn.Module]:
    """Itself, or for a container that cannot be called, those of its parts."""
    if isinstance(module, ScriptModule) or module.forward != nn.Module.forward.__get__(module):
        yield module
    else:
        for part in module.children():
            yield from _entry_points(part)


def plain_call_of(module: nn.Module) -> PlainCall | None:
    found = private.call_wrapper_of(module)
    return found if isinstance(found, PlainCall) else None


@contextmanager
def taking_plain_tensors(module: nn.Module, prepare: Prepare) -> Iterator[None]:
    with ExitStack() as stack:
        for part in _entry_points(module):
            if plain_call_of(part) is None:
                stack.enter_context(PlainCall(part, prepare).installed())
        yield
