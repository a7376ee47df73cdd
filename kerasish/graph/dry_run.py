"""Runs code with no lasting effect: to learn a shape, to build layers, or to find an error."""

from collections.abc import Iterator
from contextlib import contextmanager

from kerasish.backend.selection import kernels
from kerasish.base.context import CallContext, context
from kerasish.graph import tracing
from kerasish.tensors import rng
from kerasish.tracking.transaction import Transaction


class DryRun(Transaction):
    """A transaction that is always undone. While it is open, kerasish's streams stand still."""

    def __init__(self) -> None:
        super().__init__()
        self.random_state = rng.Snapshot(rng.LIBRARY)
        self.detours = 0  # How many branches that were not chosen it is inside of.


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
