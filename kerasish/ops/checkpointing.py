"""Makes the second run of a function in `torch.utils.checkpoint` repeat the first.

`backend/torch/checkpointing.py` calls this, for any function: also one that is all torch's.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

from kerasish.backend.selection import backend, kernels
from kerasish.base import nest
from kerasish.base.closures import closed_over
from kerasish.base.context import CallContext, context
from kerasish.ops.journal import Journal
from kerasish.ops.reading import is_inside_call
from kerasish.tensors import rng
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable

T = TypeVar("T")
_ADVICE = (
    "It may use a name that has been bound again since, such as a `for` loop's. Pass the layer "
    "itself, or give the function what it uses as arguments."
)


def may_recompute() -> bool:
    """A trace has each operation once, and its compiler plans the memory."""
    return kernels.is_recording() and context.tracer is None


def recomputed(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls `function`, which the backward pass calls again for the values that it needs."""
    if not may_recompute():
        return function(*args, **kwargs)
    leaves = nest.flatten(arguments := (args, kwargs))
    layout = nest.map_leaves(lambda _: 0, arguments)
    # A caller may make its plain tensor a user tensor before the second run.
    leaves = [
        kernels.alias(x) if kernels.is_tensor(x) and not kernels.is_user_tensor(x) else x
        for x in leaves
    ]
    return kernels.checkpoint(partial(_call_packed, function, layout), *leaves)


def _call_packed(function: Callable[..., T], layout: tuple, *leaves: Any) -> T:
    args, kwargs = nest.pack(layout, leaves)
    return function(*args, **kwargs)


def prepare() -> None:
    """A layer's first call may be in a checkpoint, which is too late for the backend to load."""
    if "torch" in sys.modules and backend() == "torch":
        import kerasish.backend.torch  # noqa: F401 - It installs the hook.


def _is_in_kerasish() -> bool:
    return is_inside_call() or context.in_training_step or not all(t.spent for t in context.tapes)


def _named_by(function: object) -> list[object]:
    """A module whose method or closure this is may never be called in it."""
    if isinstance(function, partial):
        return [x for part in (function.func, *function.args) for x in _named_by(part)]
    return [getattr(function, "__self__", function), *closed_over(function)]


class Checkpoint:
    """One call of the non-reentrant form."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.journal = Journal("A checkpointed function", _ADVICE, (rng.NUMPY, rng.PYTHON))
        self.modules = kernels.replay(None)
        self.named = _named_by(function)
        self.uses_kerasish = False

    def has_built(self) -> bool:
        """If so, a second run would not get as far in the same way: a `build` may draw."""
        return structure.version != self.journal.made_at

    @contextmanager
    def first_run(self) -> Iterator[None]:
        stack, stamp = ExitStack(), CallContext().stamp

        def follow_modules(_: Variable | None = None) -> None:
            if not self.uses_kerasish:
                self.uses_kerasish = True
                self.modules.note(self.named)
                stack.enter_context(self.modules.first())

        if _is_in_kerasish():
            follow_modules()
        fields = self.journal.recording(follow_modules)
        before = {name: getattr(context, name) for name in fields}
        vars(context).update(fields)
        try:
            with stack:
                yield
        finally:
            # After an error torch 2.11 leaves this to the garbage collector, at any later time.
            vars(context).update(
                {k: v for k, v in before.items() if getattr(context, k) is fields[k]}
            )
        self.uses_kerasish |= bool(self.journal.entries) or CallContext().stamp > stamp + 1
        if not (self.uses_kerasish and self.journal.random_state.changed()):
            self.journal.generators = ()  # Another thread may be drawing from them.

    def run_again(self, run: Callable[[], object]) -> None:
        with ExitStack() as stack:
            if self.uses_kerasish:
                stack.enter_context(self.modules.again())
            self.journal.replay(run)


class _UsesKerasish(BaseException):
    """No error, so nothing on its way should catch it."""


class _Tripwire:
    """Stands in the context, and stops the running code before a layer, op or variable acts."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _UsesKerasish

    def __call__(self, stream: object) -> NoReturn:
        raise _UsesKerasish


def choose_form(reentrant: Callable[[], T], non_reentrant: Callable[[], T]) -> T:
    """The reentrant form records no history for added losses, and only `backward()` can go through
    it. So it is left to functions that use nothing of kerasish's.
    """
    if type(context.seed_source) is _Tripwire or not kernels.is_recording():
        return reentrant()
    if not _is_in_kerasish():
        wire, random_state = _Tripwire(), rng.Snapshot(rng.LIBRARY, rng.NUMPY, rng.PYTHON)
        try:
            with context.setting(call=wire, tapes=(wire,), transaction=wire, seed_source=wire):
                return reentrant()
        except _UsesKerasish:
            random_state.restore()
    return non_reentrant()
