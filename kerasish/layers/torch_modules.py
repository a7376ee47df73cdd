"""Makes the torch modules that a layer holds follow its calls: their mode, and undoing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import module_claims
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.locks import Lock
from kerasish.graph.dry_run import for_real
from kerasish.tensors import originals
from kerasish.tracking import structure
from kerasish.tracking.proxies import Proxy, TorchBuffer
from kerasish.tracking.trackable import Trackable, descend, survey
from kerasish.tracking.walk import Ledger


class _Reach:
    """The torch objects at any depth of a layer, which its `call` may use without their owners."""

    def __init__(self, root: Trackable) -> None:
        self.modules: list[tuple[Any, bool]] = []  # Each with whether it is frozen.
        self.proxies: list[Proxy] = []
        self.in_containers: list[Trackable] = []
        inside_frozen: set[int] = set()
        for _, owner, holdings in survey(root):
            ledger = owner._kerasish_ledger
            frozen = not ledger.trainable or id(owner) in inside_frozen
            inside_frozen.update(id(item) for _, item in holdings if frozen)
            self.modules += [(module, frozen) for _, module in ledger.modules]
            self.proxies += ledger.proxies
            self.in_containers += [owner] * any("." in path for path, _ in ledger.modules)
        self.modules.sort(key=lambda entry: entry[1])  # Where two overlap, the frozen one decides.
        self.parts = {id(x): frozen for module, frozen in self.modules for x in module.modules()}
        self.lazy = [module for module, _ in self.modules if kernels.is_lazy(module)]
        self.buffers = [v for v in self.proxies if isinstance(v, TorchBuffer)]
        self.flags = [v.trainable for v in self.proxies]
        self.made_at = structure.version


def _reach(root: Trackable) -> _Reach:
    ledger = root._kerasish_ledger
    if (reach := ledger.reach) is not None:
        # The structure version sees neither an edit of a plain list nor one of `requires_grad`.
        for owner in reach.in_containers:
            owner._kerasish_holdings()
        if reach.flags != [v.trainable for v in reach.proxies]:
            structure.changed()
    if reach is None or reach.made_at != structure.version:
        ledger.reach = reach = _Reach(root)
    return reach


def are_in(root: Trackable) -> bool:
    """Whether the walks so far have found a torch object at any depth of `root`."""
    return Ledger.torch_was_met and any(o._kerasish_ledger.uses_torch for _, o, _ in survey(root))


def look_for(layer: Trackable) -> None:
    """Before a layer's first call, settles whether its calls need `in_mode`."""
    ledger = layer._kerasish_ledger
    if not is_built_in(type(layer)):
        layer._kerasish_holdings()
        ledger.uses_torch = are_in(layer)
    ledger.uses_torch = bool(ledger.uses_torch)


@dataclass
class _Switch:
    mode: tuple[bool, bool]
    back: Callable[[], None]
    users: int = 0


# By a module's id, the modes that running calls have set, innermost last. Nested calls and threads
# that want the same mode share a switch, and the last one to leave sets it back.
_switches: dict[int, list[_Switch]] = {}
_lock = Lock()


def _enter(module: Any, mode: tuple[bool, bool]) -> _Switch:
    with _lock:
        stack = _switches.setdefault(id(module), [])
        if not stack or stack[-1].mode != mode:
            undo = ExitStack()
            if not stack:
                undo.enter_context(kernels.taking_plain_tensors(module, originals.exact))
            undo.callback(kernels.switch_module(module, *mode))
            stack.append(_Switch(mode, undo.close))
        stack[-1].users += 1
        return stack[-1]


def _leave(module: Any, switch: _Switch) -> None:
    with _lock:
        stack = _switches[id(module)]
        switch.users -= 1
        while stack and not stack[-1].users:
            stack.pop().back()
        if not stack:
            del _switches[id(module)]


def _note_buffers(reach: _Reach) -> None:
    """Modules change their buffers unseen, so the transaction gets them all beforehand."""
    if (transaction := context.transaction) is not None:
        for buffer in reach.buffers:
            if buffer.storage is not None:
                transaction.note(buffer)


@contextmanager
def _initializing(root: Trackable) -> Iterator[None]:
    with for_real():
        yield
        for _, owner in descend(root):
            owner._kerasish_grew()
    structure.changed()
    _note_buffers(_reach(root))


@contextmanager
def in_mode(root: Trackable, training: Any, frozen: bool = False) -> Iterator[None]:
    """Around a call or a step. Afterwards each module is in the mode that it was in before."""
    reach, training = _reach(root), bool(training)
    for variable in reach.proxies if context.tapes else ():
        variable.value  # noqa: B018 - Tapes list what has been read.
    with ExitStack() as stack:
        modes = {part: (training, training and (frozen or x)) for part, x in reach.parts.items()}
        stack.enter_context(module_claims.claiming(modes))
        _note_buffers(reach)
        for module, is_frozen in reach.modules:
            mode = training, training and (frozen or is_frozen)
            stack.callback(_leave, module, _enter(module, mode))
        for module in reach.lazy:
            stack.enter_context(kernels.initializing_in(module, lambda: _initializing(root)))
        yield


def step_scope(model: Trackable, training: bool) -> Callable[[], AbstractContextManager[None]]:
    """For each step of the user's, which may call a module that no layer's call encloses."""
    return partial(in_mode, model, training) if are_in(model) else nullcontext


def has_lazy_module(owner: Trackable) -> bool:
    """As of the last walk of `owner`."""
    return any(kernels.is_lazy(module) for _, module in owner._kerasish_ledger.modules)
