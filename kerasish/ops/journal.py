"""Records a run of some code, so that a later run computes the same and changes nothing.

The journal has what a second run could not get again: seeds, variables' values, and whatever goes
through `once`. Loops with `recompute=True` and torch's activation checkpointing both use it.
"""

import contextvars
import copy
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn, TypeVar

from kerasish.backend.selection import kernels
from kerasish.base import seeds
from kerasish.base.context import context
from kerasish.base.execution import Execution
from kerasish.base.types import Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.ops.reading import OutsideCall, Reader
from kerasish.tensors import rng
from kerasish.tracking import structure
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

T = TypeVar("T")
Action = Callable[[], Any]


def once(kind: str, action: Callable[[], T]) -> T:
    """Does `action`. When the code runs again, gives what it gave the first time instead."""
    through = context.journal
    return action() if through is None else through(kind, action)


class _NoAssignments(Transaction):
    """Variables changed in the first run, and reads are journaled."""

    def write(self, variable: Variable, value: Tensor) -> None:
        pass

    def note(self, variable: Variable) -> None:
        """Torch modules run again on copies of their buffers."""


class _NoUpdates(Execution):
    def __init__(self, owner: str) -> None:
        self.owner, self.defers_checks = owner, context.execution.defers_checks

    def require(self, holds: Tensor, message: str) -> None:
        """The first run has checked it."""

    def gate(self) -> NoReturn:
        """An optimizer asks for this before it writes."""
        raise RuntimeError(
            f"{self.owner} runs again for the gradient, so the optimizer in it would update twice. "
            "Apply it outside."
        )


def _context_for_later(owner: str) -> dict[str, Any]:
    """The present settings, such as the training mode, without the call's losses or the tapes."""
    running = copy.copy(context.call) or OutsideCall()
    running.stamp, running.losses, running.observer, running._outer = 0, [], None, None
    tapes = tuple(Reader(lambda _, x: x, tape.spent, tape.is_inside_call) for tape in context.tapes)
    repeating = {"transaction": _NoAssignments(), "execution": _NoUpdates(owner)}
    return _with_own_noise(context.captured()) | {"call": running, "tapes": tapes} | repeating


def _with_own_noise(fields: dict[str, Any]) -> dict[str, Any]:
    """A run adds to it what it draws, and another that found that there would draw less."""
    return fields | {"sequence_noise": copy.copy(fields.get("sequence_noise"))}


class Journal:
    """Make it just before the first run, which needs the context's fields set to `recording()`.

    Args:
        owner: What runs again, for messages.
        advice: What to do if it then computes something else.
        generators: The global ones, by `rng`'s names, that a second run finds as the first did.
        park: Keeps a tensor that went through `once`.
    """

    # Variables take it for a tape, and so move to new memory before they change what it has read.
    spent = False

    def __init__(
        self,
        owner: str,
        advice: str,
        generators: tuple[str, ...],
        park: Callable[[Tensor], Action] | None = None,
    ) -> None:
        self.owner, self.advice, self.generators, self.park = owner, advice, generators, park
        self.entries: dict[object, list[Action]] = defaultdict(list)
        self.random_state = rng.Snapshot(*generators)
        self.context, self.scopes = _context_for_later(owner), contextvars.copy_context()
        self.made_at = structure.version
        self._in_transaction = False

    def _happens_once_anyway(self) -> bool:
        """A layer is built in the first run alone. A `build` is outside any transaction."""
        return is_dry_run() or (self._in_transaction and context.transaction is None)

    def _note(self, key: object, recall: Action) -> None:
        if not self._happens_once_anyway():
            self.entries[key].append(recall)

    def recording(self, on_read: Callable[[Variable], None] | None = None) -> dict[str, Any]:
        """The context's fields for the first run. Enclosing journals hear everything too."""
        outer, draw = context.journal, context.seed_source or seeds.SeedGenerator.advance
        self._in_transaction = context.transaction is not None

        def noted(key: object, action: Action) -> Any:
            result = action() if outer is None else outer(key, action)
            park = self.park if kernels.is_tensor(result) else None
            self._note(key, park(result) if park else lambda: result)
            return result

        def seed(stream: seeds.SeedGenerator) -> int:
            drawn = draw(stream)
            self._note("seed", lambda: drawn)
            return drawn

        def read(variable: Variable, value: Tensor) -> Tensor:
            if on_read:
                on_read(variable)
            self._note(variable, self._preserved(variable, value))
            return value

        return {"journal": noted, "seed_source": seed, "tapes": (*context.tapes, Reader(read))}

    def _preserved(self, variable: Variable, value: Tensor) -> Callable[[], Tensor]:
        alias, owner = None, self.owner
        if not (variable.is_read_directly or context.tracer):
            alias = variable.alias_for((self,))
            preserved = alias.read()
            value = preserved if value is variable.storage else value
        version = kernels.fingerprint(value)

        def recall() -> Tensor:
            is_written = kernels.is_differentiable(value) and kernels.fingerprint(value) != version
            if is_written or (alias is not None and alias.is_spoiled()):
                raise RuntimeError(
                    f"{owner} cannot run again for the gradient: the weight {variable.path!r} has "
                    "changed since the first run. Take the gradient before the update."
                )
            return value

        return recall

    def replay(self, run: Callable[[], T]) -> T:
        """Calls `run` in the first run's context. It may be on any thread, any number of times."""
        entries = {key: iter(recalls) for key, recalls in self.entries.items()}

        def recalled(key: object, action: Action) -> Any:
            if self._happens_once_anyway():
                return action()
            return next(entries.get(key, iter(())), self.differs)()

        def read(variable: Variable, value: Tensor) -> Tensor:
            is_its_own = variable.is_read_directly or variable.made_at > self.made_at
            if is_its_own and variable not in entries:
                return value
            return recalled(variable, lambda: value)

        fields = {
            "journal": recalled,
            "seed_source": lambda stream: recalled("seed", partial(type(stream).advance, stream)),
            "tapes": (*self.context["tapes"], Reader(read)),
        }
        with ExitStack() as stack, context.resuming(_with_own_noise(self.context) | fields):
            if self.generators:
                stack.callback(rng.Snapshot(*self.generators).restore)
                self.random_state.restore()
            return self.scopes.copy().run(run)

    def differs(self) -> NoReturn:
        raise RuntimeError(
            f"{self.owner} ran again for the gradient, and computed something else. {self.advice}"
        )
