"""Runs code with no lasting effect: to learn a shape, to build layers, or to find an error."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.context import CallContext, context
from kerasish.graph import tracing
from kerasish.graph.stand_in_sizes import StandIn
from kerasish.tensors import rng
from kerasish.tracking.transaction import Transaction


class DryRun(Transaction):
    """A transaction that is always undone. While it is open, kerasish's streams stand still."""

    def __init__(self) -> None:
        super().__init__()
        self.random_state = rng.Snapshot(rng.LIBRARY)
        self.detours = 0  # How many branches that were not chosen it is inside of.
        # For `trials.py`: what the run has met that other sizes or values might change.
        self.overshoots: set[tuple[int, int]] = set()  # An axis's size, and a slice's reach beyond.
        self.has_lone_window = False  # Whether a sliding window had no second place.
        self.variants = 0  # If values have decided a size or a branch, how many others count.
        self.variant = 0  # Which of those this run is to take, or 0 for what the values say.
        self.sizes_read: set[int] = set()  # By users' code.
        self.varying: set[int] = set()  # Which of those are known to follow an unknown size.
        self.threshold = 0.0  # The largest number that those met, as a multiple of themselves.

    def shown(self, shape: Sequence[Any]) -> Sequence[Any]:
        """A user tensor's shape, as whoever asks for it is to get it."""
        if context.call is None or not context.call.in_user_code or context.tracer is not None:
            return shape
        self.sizes_read.update(shape)
        return tuple([StandIn(n) if n in self.varying else n for n in shape])

    def note_threshold(self, multiple: float) -> None:
        if math.isfinite(multiple):
            self.threshold = max(self.threshold, multiple)

    def note_values_read(self, others: int = 1) -> int:
        self.variants = max(self.variants, others)
        return self.variant

    def note_index(self, shape: tuple, key: tuple) -> None:
        taken = [item for item in key if item is not None]
        gap = next((i for i, item in enumerate(taken) if item is Ellipsis), len(taken))
        ahead, behind = zip(taken[:gap], shape, strict=False), taken[:gap:-1]
        for item, size in *ahead, *zip(behind, shape[::-1], strict=False):
            bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else ()
            if any(map(kernels.is_tensor, (item, *bounds))):
                self.note_values_read(bool(bounds) or kernels.dtype(item) == "bool")
            elif bounds and all(n is None or type(n) is int for n in (size, *bounds)):
                reach = max(abs(n or 0) for n in bounds)
                if reach >= size > 1 and len(range(size)[item]) < 2:
                    self.overshoots.add((size, reach))


@contextmanager
def dry_run() -> Iterator[CallContext]:
    """Calls inside leave weights, statistics and random state as they were."""
    with tracing.paused(), DryRun() as run, context.setting(dry_run=run):
        try:
            with kernels.recording(False), CallContext() as running:
                running.stamp = 0
                yield running
        finally:
            run.roll_back()
            run.random_state.restore()


def is_dry_run() -> bool:
    return context.dry_run is not None


@contextmanager
def for_real() -> Iterator[None]:
    """Steps out of any dry run, trace or transaction. What a `build` does has to last."""
    run = context.dry_run
    with tracing.paused(), context.setting(transaction=None, dry_run=None, shard=None):
        if run:
            run.random_state.restore()
        try:
            yield
        finally:
            if run:
                run.random_state = rng.Snapshot(rng.LIBRARY)
