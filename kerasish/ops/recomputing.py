"""Drops the values that a loop's backward pass needs, and computes them again when it asks.

The history stays whole, so whatever differentiates a plain loop differentiates this one. Iterations
are grouped into segments of 1, 2, 3, ... iterations: after n, which need not be known beforehand,
there are √(2n) segments, and none is longer than that. A segment keeps its first state, and a
journal.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kerasish.backend.history import Fetch, Pack, Replay
from kerasish.backend.selection import kernels
from kerasish.base import allocator
from kerasish.base.closures import frozen
from kerasish.base.context import context
from kerasish.base.types import Tensor
from kerasish.graph import tags
from kerasish.graph.boundary import plain
from kerasish.ops.carried import for_caller
from kerasish.ops.journal import Journal
from kerasish.tensors import rng
from kerasish.tracking.transaction import Transaction

Result = tuple[list[Tensor], list[Tensor]]  # The new state, and the iteration's outputs.
# Takes the state and one iteration's input.
Step = Callable[[Sequence[Tensor], Any], Result]
_ADVICE = (
    "It may use an attribute or an array that has changed since, or a random generator of its own. "
    "Make that a loop variable, or use swap_memory=True."
)


def _renewed(x: Tensor) -> Tensor:
    """A copy that a body may change in place, and that has no tag but its mask."""
    return for_caller(tags.private_copy(plain(x)))


def _parked(x: Tensor, pack: Pack) -> Fetch:
    """Gives a tensor that computes as `x` does. It lets go of the history, which would hold it."""
    fetch, mask = pack(kernels.stop_gradient(plain(x))), tags.mask_of(x)
    is_differentiable = kernels.is_differentiable(x)

    def revive() -> Tensor:
        leaf = kernels.stop_gradient(fetch())
        kernels.set_differentiable(leaf, is_differentiable)
        return _renewed(tags.with_mask(leaf, mask))

    return revive


def _give_back(x: Tensor) -> None:
    allocator.give_back(math.prod(x.shape) * x.itemsize)  # A sparse tensor has no `nbytes`.


class _Segment:
    def __init__(
        self,
        owner: str,
        step: Step,
        state: list[Tensor],
        replay: Replay,
        pack: Pack,
        latest: dict[object, list[Fetch]],
        containers: dict[int, Any],
    ) -> None:
        self.owner, self.replay, self.latest, self.token = owner, replay, latest, object()
        named: list[object] = []
        self.step = frozen(step, named, containers)
        self.first_state = [_parked(x, pack) for x in state]
        replay.note(named)  # The module whose `forward` has the loop is not called in it.
        self.journal = Journal(
            f"{owner}: with recompute=True the body",
            _ADVICE,
            (rng.LIBRARY, rng.NUMPY, rng.PYTHON),
            partial(_parked, pack=pack),
        )
        self.inputs: list[Any] = []
        self.shapes: list[int] = []  # A hash for each value that the backward pass needs.
        # Those of this iteration, for a tape inside it, and their fingerprints.
        self.running: dict[int, tuple[Tensor, Any]] = {}
        # The last iteration's values that are compared, with its results, after a second run. The
        # results alone would hide a change in a small step, or in what goes to a loss or a stack.
        # Values without a history are left out, since some are a kernel's scratch space.
        self.compared: list[int] = []

    def run(self, step: Step, state: list[Tensor], x: Any) -> tuple[Result, list[Tensor]]:
        """Gives the step's result, and what to compare if this iteration is the last."""
        self.compared = []
        with (
            # The journal knows a `build` by its stepping out of the transaction.
            context.setting(transaction=context.transaction or Transaction()),
            context.setting(**self.journal.recording()),
            kernels.saved_tensors_hooks(self._drop),
            self.replay.first(),
        ):
            result = step(state, x)
        self.inputs.append(x)
        compared = [*result[0], *result[1], *(self.running[i][0] for i in self.compared)]
        while self.running:
            _give_back(self.running.popitem()[1][0])
        return result, compared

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
            with self.replay.again():
                self.latest[self.token] = self.journal.replay(self._run_again)
        return self.latest[self.token][index]()

    def _run_again(self) -> list[Fetch]:
        compact, shapes = kernels.compact_pack_hook(False), []
        kept: list[Fetch] = []
        wanted, compared = set(self.compared), []

        def pack(x: Tensor) -> Fetch:
            if len(kept) in wanted:
                compared.append(kernels.stop_gradient(x))
            shapes.append(hash((x.shape, x.dtype)))
            kept.append(compact(x))
            _give_back(x)  # It takes the place of one of the segment before.
            return kept[-1]

        step, state = frozen(self.step), [revive() for revive in self.first_state]
        with kernels.saved_tensors_hooks(pack):
            for x in self.inputs:
                state, outputs = step(state, x)
        is_alike = shapes == self.shapes[: len(self.shapes) - len(self.running)]
        if not is_alike or not self.replay.agrees([*state, *outputs, *compared]):
            self.journal.differs()
        compared.clear()
        compact.settle()
        return kept


class Recomputation:
    """A `Step` that does what `step` does. `pack` takes the states that segments start from."""

    def __init__(self, owner: str, step: Step, pack: Pack) -> None:
        self.new_segment = partial(_Segment, owner, step, pack=pack, latest={}, containers={})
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
