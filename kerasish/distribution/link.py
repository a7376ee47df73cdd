"""What the steps of one run share: the gradients' buckets, and metrics that are not joined yet."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kerasish.backend.collectives import GradientBuckets, StrayError
from kerasish.backend.selection import kernels
from kerasish.base.digests import digest
from kerasish.base.types import Tensor
from kerasish.metrics.metric import Metric
from kerasish.tensors import collective_checks

_MOST_LAYOUTS = 8  # A custom step may update other weights each time.


class Note(NamedTuple):
    """What a process tells the others after a step. It travels with the gradients, if it can."""

    rows: float = 0  # Of the whole batch.
    stops: float = 0
    signal: float = 0
    wants_logs: float = 0


def check_rows(notes: Sequence[Note]) -> None:
    if any(note.rows != notes[0].rows for note in notes):
        raise ValueError(
            f"The processes have read batches of {[int(note.rows) for note in notes]} rows, "
            "expected the same batch on all. Give each the whole data, and seed its random choices."
        )


def _unchecked(doing: str, exchange: Callable[[Any], Any], given: Any) -> Any:
    with collective_checks.exchanging(doing), suppress(StrayError):
        return exchange(given)
    collective_checks.check(doing)
    raise AssertionError("The check raises, since another process is elsewhere.")


class Link:
    def __init__(self, note: Callable[[], Note], reduces_in_backward: bool) -> None:
        self.note, self.reduces_in_backward = note, reduces_in_backward
        self.heard: list[Note] | None = None  # By rank, if the last step has exchanged them.
        self.owed: dict[int, Metric] = {}  # Whose totals are the sums of all processes'.
        self.sharded: set[int] = set()  # The ids of the tensors whose gradients come joined.
        self._buckets: dict[tuple, GradientBuckets] = {}
        self._agreed: tuple | None = None

    def buckets_for(self, weights: Sequence[Tensor], is_steady: bool) -> GradientBuckets:
        """`is_steady` if all processes are sure to update the same weights as the last time."""
        layout = tuple([(weight.shape, weight.dtype) for weight in weights])
        if not is_steady or layout != self._agreed:
            mark = digest(repr(layout).encode())
            collective_checks.check(f"an update of {len(weights)} weights (of layout {mark})")
            self._agreed = layout
        if (buckets := self._buckets.get(layout)) is None:
            if len(self._buckets) == _MOST_LAYOUTS:
                self._buckets.clear()
            buckets = self._buckets[layout] = kernels.gradient_buckets(weights, len(Note()) + 1)
        return buckets

    def steady_sum(self, doing: str, x: Tensor) -> Tensor | None:
        """Needs no check, if all processes run the same operations. None before any update."""
        buckets = next(iter(self._buckets.values()), None)
        return buckets and _unchecked(doing, buckets.sum_beside, x)

    def finish(
        self, buckets: GradientBuckets, count: int, counts: Sequence[int]
    ) -> list[Tensor | None]:
        """`count` gradients. One is None only if it is on every process that has rows."""
        note = [*self.note(), count - len(buckets.added)]
        sums, notes = _unchecked("the exchange of a step's gradients", buckets.finish, note)
        self.heard = [Note(*note[:-1]) for note in notes]
        check_rows(self.heard)
        if not all(note[-1] for note, rows in zip(notes, counts, strict=True) if rows):
            return sums
        heard = collective_checks.check("the gradients that are missing", [*buckets.added])
        present = {i for added, rows in zip(heard, counts, strict=True) if rows for i in added}
        return [x if i in present else None for i, x in enumerate(sums)]
