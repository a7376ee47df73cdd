"""Drops the values that a loop's backward pass needs, and computes them again when it asks.

The history stays whole, so whatever differentiates a plain loop differentiates this one. Iterations
are grouped into segments of 1, 2, 3, ... iterations: after n, which need not be known beforehand,
there are √(2n) segments, and none is longer than that. A segment keeps its first state, and a
journal of what a second run could not get again: seeds, variables' values, and uses of stacks.
"""

import contextvars
import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from kerasish.backend import allocator, rng
from kerasish.backend.history import Fetch, Keep, Replay
from kerasish.backend.selection import kernels
from kerasish.base import seeds
from kerasish.base.closures import frozen
from kerasish.base.context import context
from kerasish.base.execution import Execution
from kerasish.base.types import Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.graph.dry_run import is_dry_run
from kerasish.ops.carried import for_caller
from kerasish.ops.reading import OutsideCall, Reader, reading_through
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

Result = tuple[list[Tensor], list[Tensor]]  # The new state, and the iteration's outputs.
# Takes the state and one iteration's input.
Step = Callable[[Sequence[Tensor], Any], Result]
Action = Callable[[], Any]


def once(kind: str, action: Action) -> Any:
    """Does `action`. When an iteration runs again, gives what it gave the first time instead."""
    through = context.journal
    return action() if through is None else through(kind, action)


def _happens_once_anyway() -> bool:
    """A layer is built in the first run alone. A `build` is outside any transaction."""
    return context.transaction is None or is_dry_run()


def _renewed(x: Tensor) -> Tensor:
    """A copy that a body may change in place, and that has no tag but its mask."""
    return for_caller(tags.private_copy(plain(x)))


def _parked(x: Tensor, keep: Keep) -> Fetch:
    """Gives a tensor that computes as `x` does. It lets go of the history, which would hold it."""
    fetch, mask = keep(kernels.stop_gradient(plain(x))), tags.mask_of(x)
    is_differentiable = kernels.is_differentiable(x)

    def revive() -> Tensor:
        leaf = kernels.stop_gradient(fetch())
        kernels.set_differentiable(leaf, is_differentiable)
        return _renewed(tags.with_mask(leaf, mask))

    return revive


def _random_states() -> Action:
    """Puts the generators that users' code may draw from back to where they are now."""
    return rng.Snapshot(rng.LIBRARY, rng.NUMPY, rng.PYTHON).restore


def _give_back(x: Tensor) -> None:
    allocator.give_back(math.prod(x.shape) * x.itemsize)  # A sparse tensor has no `nbytes`.


class _NoAssignments(Transaction):
    """Variables changed in the first run, and reads are journaled."""

    def write(self, variable: Variable, value: Tensor) -> None:
        pass


class _NoUpdates(Execution):
    def gate(self) -> None:
        """An optimizer asks for this before it writes."""
        raise RuntimeError(
            "With recompute=True a loop's body runs again for the gradient, so the optimizer in it "
            "would update twice. Apply it outside the loop, or use swap_memory=True."
        )


def _context_for_later() -> dict[str, Any]:
    """The present settings, such as the training mode, without the call's losses or the tapes."""
    running = copy.copy(context.call) or OutsideCall()
    running.stamp, running.losses, running.observer, running._outer = 0, [], None, None
    tapes = [Reader(lambda _, x: x, tape.spent, tape.is_inside_call) for tape in context.tapes]
    repeating = {"transaction": _NoAssignments(), "execution": _NoUpdates()}
    return context.captured() | {"call": running, "tapes": tuple(tapes)} | repeating


class _Segment:
    def __init__(
        self, owner: str, step: Step, state: list[Tensor], replay: Replay, keep: Keep, latest: dict
    ) -> None:
        self.owner, self.replay, self.latest, self.token = owner, replay, latest, object()
        self.keep = keep
        named: list[Any] = []
        self.step, self.first_state = frozen(step, named), [_parked(x, keep) for x in state]
        replay.note(named)  # The module whose `forward` has the loop is not called in it.
        self.context, self.rewind_random = _context_for_later(), _random_states()
        self.scopes = contextvars.copy_context()
        self.seed_source = None if context.journal else context.seed_source
        self.inputs: list[Any] = []
        self.journal: dict[Any, list[Any]] = defaultdict(list)
        self.shapes: list[int] = []  # A hash for each value that the backward pass needs.
        # Those of this iteration, for a tape inside it, and their fingerprints.
        self.running: dict[int, tuple[Tensor, Any]] = {}
        # The last iteration's values that are compared, with its results, after a second run. The
        # results alone would hide a change in a small step, or in what goes to a loss or a stack.
        # Values without a history are left out, since some are a kernel's scratch space.
        self.compared: list[int] = []

    def run(self, step: Step, state: list[Tensor], x: Any) -> tuple[Result, list[Tensor]]:
        """Gives the step's result, and what to compare if this iteration is the last."""
        outer = context.journal

        def noted(key: Any, action: Action) -> Any:
            is_read = isinstance(key, Variable)  # An enclosing loop has a reader of its own.
            result = action() if outer is None or is_read else outer(key, action)
            if not _happens_once_anyway():
                is_popped = not is_read and kernels.is_tensor(result)
                self.journal[key].append(
                    _parked(result, self.keep) if is_popped else lambda: result
                )
            return result

        self.compared = []
        with self._journaled(noted, self._drop), self.replay.first():
            result = step(state, x)
        self.inputs.append(x)
        compared = [*result[0], *result[1], *(self.running[i][0] for i in self.compared)]
        while self.running:
            _give_back(self.running.popitem()[1][0])
        return result, compared

    @contextmanager
    def _journaled(self, through: Callable[[Any, Action], Any], keep: Keep) -> Iterator[None]:
        def read(variable: Variable, value: Tensor) -> Tensor:
            value, version = through(variable, lambda: (value, kernels.fingerprint(value)))
            if kernels.is_differentiable(value) and kernels.fingerprint(value) != version:
                raise RuntimeError(
                    f"{self.owner}: the weight {variable.path!r} has changed since the loop ran, "
                    "so recompute=True cannot run it again. Take the gradient before the update."
                )
            return value

        # An enclosing loop's journal is reached through ours.
        source = self.seed_source or seeds.SeedGenerator.advance
        with (
            context.setting(
                journal=through,
                seed_source=lambda stream: through("seed", partial(source, stream)),
                # In one, an assignment to a statistic leaves the journaled value as it is.
                transaction=context.transaction or Transaction(),
            ),
            reading_through(read),
            kernels.keeping_with(keep),
        ):
            yield

    def _drop(self, x: Tensor) -> Fetch:
        index = len(self.shapes)
        self.shapes.append(hash((x.shape, x.dtype)))
        self.running[index] = kernels.stop_gradient(x), kernels.fingerprint(x)
        if kernels.is_differentiable(x):
            self.compared.append(index)
        return partial(self._fetch, index)

    def _fetch(self, index: int) -> Tensor:
        if index in self.running:
            x, version = self.running[index]
            if kernels.fingerprint(x) != version:
                raise RuntimeError(
                    f"{self.owner}: a tensor of shape {tuple(x.shape)} that a gradient needs was "
                    "modified by an inplace operation. Write x = x + y, not x += y."
                )
            return x
        # A backward pass takes the segments in turn, so the loop holds the values of one.
        if index >= len(self.latest.get(self.token, ())):
            self.latest.clear()
            rewind = _random_states()
            try:
                with self.replay.again(), context.resuming(self.context):
                    self.latest[self.token] = self.scopes.copy().run(self._run_again)
            finally:
                rewind()
        return self.latest[self.token][index]()

    def _run_again(self) -> list[Fetch]:
        entries = {key: iter(results) for key, results in self.journal.items()}
        keeper, shapes = kernels.keeper(False), []
        kept: list[Fetch] = []
        wanted, compared = set(self.compared), []

        def recalled(key: Any, action: Action) -> Any:
            if _happens_once_anyway() or (isinstance(key, Variable) and key not in entries):
                return action()
            return next(entries.get(key, iter(())), self._differs)()

        def keep(x: Tensor) -> Fetch:
            if len(kept) in wanted:
                compared.append(kernels.stop_gradient(x))
            shapes.append(hash((x.shape, x.dtype)))
            kept.append(keeper(x))
            _give_back(x)  # It takes the place of one of the segment before.
            return kept[-1]

        step, state = frozen(self.step), [revive() for revive in self.first_state]
        self.rewind_random()
        with self._journaled(recalled, keep):
            for x in self.inputs:
                state, outputs = step(state, x)
        is_alike = shapes == self.shapes[: len(self.shapes) - len(self.running)]
        if not is_alike or not self.replay.agrees([*state, *outputs, *compared]):
            self._differs()
        compared.clear()
        keeper.settle()
        return kept

    def _differs(self) -> None:
        raise RuntimeError(
            f"{self.owner}: with recompute=True the body ran again for the gradient, and computed "
            "something else. It may use an attribute or an array that has changed since, or a "
            "random generator of its own. Make that a loop variable, or use swap_memory=True."
        )


class Recomputation:
    """A `Step` that does what `step` does. `keep` takes the states that segments start from."""

    def __init__(self, owner: str, step: Step, keep: Keep) -> None:
        self.new_segment = partial(_Segment, owner, step, keep=keep, latest={})
        self.step = step
        self.segment: _Segment | None = None
        self.replay: Replay | None = None
        self.length = 0
        self.compared: list[Tensor] = []

    def __call__(self, state: Any, x: Any) -> Result:
        if not self.length:  # The first iteration builds layers and fills caches, so it is kept.
            self.length = 1
            return self.step(state, x)
        if self.segment is None:
            self.replay = kernels.replay(self.replay)
            self.segment, state = self.new_segment(state, self.replay), [_renewed(x) for x in state]
        self.compared = []
        result, self.compared = self.segment.run(self.step, state, x)
        if len(self.segment.inputs) == self.length:
            self.close()
        return result

    def close(self) -> None:
        if self.segment is not None and self.compared and self.segment.shapes:
            self.segment.replay.expect(self.compared)
        self.segment, self.compared, self.length = None, [], self.length + 1
