"""Hooks into `torch.utils.checkpoint`, whose second run has to find kerasish's state as it was.

Scripts hold `checkpoint` itself already, so what it looks up at each call is replaced.
"""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from kerasish.backend.history import Fetch, Pack
from kerasish.backend.selection import backend
from kerasish.backend.torch import private
from kerasish.backend.torch.autodiff import is_in_backward
from kerasish.backend.torch.history import kept_as_it_is
from kerasish.backend.torch.user_tensor import Tensor as UserTensor
from kerasish.base import allocator
from kerasish.base.context import Context, context


class _Enough(Exception):
    """The second run has computed all that the first one dropped."""


def _is_foreign() -> bool:
    return torch.compiler.is_compiling() or backend() != "torch"


def _before_torchs(pack: Callable[[Tensor, Pack], Fetch]) -> AbstractContextManager[None]:
    """Saved-tensor hooks in front of the checkpoint's own, which `pack` gets too."""
    their_pack, their_unpack = private.top_saved_hooks(False)

    def hook(x: Tensor) -> Fetch:
        return pack(x, lambda x: functools.partial(their_unpack, their_pack(x)))

    hook.__dict__ = their_pack.__dict__  # torch marks its own, to tell them from users'.
    return torch.autograd.graph.saved_tensors_hooks(hook, operator.call)


class _Rerun:
    """What torch is given in place of the function. It calls this for the second run alone."""

    def __init__(self, function: Callable[..., object], args: tuple) -> None:
        from kerasish.ops.checkpointing import Checkpoint

        self.function, self.checkpoint = function, Checkpoint(function)
        # An argument that enclosing hooks have kept comes back without its class and its mask.
        self.looks = [(type(x), vars(x).copy()) if isinstance(x, Tensor) else None for x in args]
        self.dropped, self.host_bytes, self.keeps_the_rest = 0, 0, False

    def pack(self, x: Tensor, drop: Pack) -> Fetch:
        if self.checkpoint.has_built():
            self.keeps_the_rest = True
            return kept_as_it_is(x)
        self.dropped += 1
        self.host_bytes += x.numel() * x.itemsize * x.is_cpu
        return drop(x)

    def __call__(self, *args: object, **kwargs: object) -> None:
        for x, look in zip(args, self.looks, strict=True):
            if look and self.checkpoint.uses_kerasish:
                vars(x).update(look[1] | vars(x))
                if look[0] is UserTensor:
                    x.__class__ = UserTensor
        allocator.give_back(self.host_bytes)  # About what the last second run has left behind.
        count = itertools.count()

        def pack(x: Tensor, recomputed: Pack) -> Fetch:
            if next(count) == self.dropped:
                raise _Enough
            return recomputed(x)

        with suppress(_Enough), _before_torchs(pack) if self.keeps_the_rest else nullcontext():
            self.checkpoint.run_again(lambda: self.function(*args, **kwargs))


def _hooked(generator: Callable[..., Iterator[None]]) -> Callable[..., Iterator[None]]:
    signature = inspect.signature(generator)
    place = list(signature.parameters).index("args") - 1
    is_spread = signature.parameters["args"].kind is inspect.Parameter.VAR_POSITIONAL

    @functools.wraps(generator)
    def hooked(function: Callable[..., object], /, *rest: Any, **options: object) -> Iterator[None]:
        if _is_foreign() or not torch.is_grad_enabled():
            yield from generator(function, *rest, **options)
        elif context.tracer:  # A trace has each operation once, and its compiler plans the memory.
            yield
        else:
            rerun = _Rerun(function, rest[place:] if is_spread else rest[place])
            steps: Any = generator(rerun, *rest, **options)
            next(steps)
            try:
                with _before_torchs(rerun.pack), rerun.checkpoint.first_run():
                    yield
            except BaseException as error:
                steps.throw(error)
                raise
            next(steps, None)
            allocator.give_back(rerun.host_bytes)

    return hooked


def _choosing(base: Any) -> Callable[..., object]:
    def choose(cls: type, function: Callable[..., object], preserve: bool, *args: object) -> object:
        reentrant = functools.partial(super(base, cls).apply, function, preserve, *args)
        if _is_foreign():
            return reentrant()
        from kerasish.ops.checkpointing import choose_form

        options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": preserve}
        other = functools.partial(torch.utils.checkpoint.checkpoint, function, *args, **options)
        return choose_form(reentrant, other)

    return choose


def refuse_reruns() -> None:
    """From now on, a backward pass cannot run layers or ops again, except from a journal."""

    def get(self: Context) -> object:
        if is_in_backward() and torch.is_grad_enabled() and self.journal is None:
            raise RuntimeError(
                "A backward pass ran a kerasish layer or op again, as torch.utils.checkpoint does, "
                "and kerasish has no record of the first run's draws and state. Call a layer once "
                "before the first checkpoint. If that does not help, this version of torch is not "
                "supported: do without checkpoint, or use a loop's recompute=True."
            )
        return vars(self).get("call")

    Context.call = property(get, lambda self, call: vars(self).update(call=call))  # type: ignore[assignment]


def install() -> None:
    module = private.checkpoint_module
    if not (module and private.has("top_saved_hooks") and private.has("is_forward_mode_on")):
        return refuse_reruns()
    name, reentrant = private.checkpoint_generator(module), module.CheckpointFunction
    # The backend may be loading inside a checkpoint that has begun without the hook.
    if private.is_in_function() or private.top_saved_hooks(False) is not None:
        private.need("load its backend inside torch.utils.checkpoint", "backward_id")
        refuse_reruns()
    setattr(module, name, _hooked(getattr(module, name)))
    reentrant.apply = classmethod(_choosing(reentrant))
