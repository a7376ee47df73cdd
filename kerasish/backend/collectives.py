"""Exchanges between the processes of one run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from kerasish.base.types import Tensor

Map = Callable[[Tensor], Tensor]
Moments = Callable[[Tensor], Sequence[Tensor] | None]
Record = list[Any]  # Of one operation, as plain data for another process.
# What a tensor is, in a step that has a shard of the batch. Sums and means are over its rows.
Kind = Literal[
    "same", "sum", "mean", "rows", "rows in any order", "noise", "gradient of a sum",
    "gradient of rows",
]  # fmt: skip


class StaleShardError(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "This step uses a tensor that an earlier step made from one process's rows. Keep it in "
            "a weight or on an attribute of a layer, or accept the difference by "
            "`with kerasish.processes.always_divide():`."
        )


class StrayError(Exception):
    """Another process waits in `all_gather_bytes`, and will not send its buckets."""


class GradientBuckets(Protocol):
    """Sums the gradients of some weights over all processes, once in each round."""

    added: set[int]  # The positions of the weights whose gradients this round has.

    def begin(self, factor: float) -> None:
        """Of a round in which this process's gradients count so much. With 0, no NaN counts."""

    def add(self, position: int, gradient: Tensor) -> None: ...

    def filling(
        self,
        target: Tensor,
        weights: Sequence[Tensor],
        taking: Callable[[Tensor], AbstractContextManager[None]],
    ) -> AbstractContextManager[None]:
        """Around the backward pass from `target`, during which buckets fill and leave.

        A gradient is added inside `taking(gradient)`, and the pass gives a dummy in its place.
        """

    def sum_beside(self, x: Tensor) -> Tensor:
        """The sum of other floats, which all send at the same place in a step. Or `StrayError`."""

    def finish(self, note: Sequence[float]) -> tuple[list[Tensor], list[list[float]]]:
        """The sums, which the next round overwrites, and every process's note. Or `StrayError`."""


class Joiner(Protocol):
    """What the underlying library's optimizers need of a shard."""

    def joined(
        self, gradients: Sequence[Tensor | None], weights: Sequence[Tensor]
    ) -> AbstractContextManager[Sequence[Tensor | None]]: ...
    def before_update(self, save: Callable[[], Callable[[], object]]) -> None: ...
    def require(self, holds: bool, otherwise: str) -> None: ...


class Watched(Protocol):
    """What a `RowWatch` needs of a shard."""

    counts: list[int]
    rows: slice
    transaction: Any  # It gets what undoes each change in place.

    def read(self, x: Tensor) -> Tensor:
        """What Python is to see of a tensor whose values it asks for."""


class RowWatch(Protocol):
    """Records a step's operations, and follows the batch's rows through them."""

    def watching(self) -> AbstractContextManager[None]: ...
    def paused(self) -> AbstractContextManager[None]: ...

    def give(self, kind: Kind, x: Tensor) -> None:
        """Records that `x`, which has memory of its own, is of this kind."""

    def expect(self, kind: Kind, x: Tensor, use: str) -> None:
        """Records that `x` has to be of this kind."""

    def take(self) -> list[Record]:
        """The records since the last call."""

    def follow(self, traces: Sequence[Sequence[Record]]) -> str | None:
        """From the next records of a process with each count of rows: what is wrong, if any."""

    def has_seen(self, x: Tensor) -> bool:
        """Whether a recorded operation has read or written the memory of `x`."""

    def is_own(self, x: Tensor) -> bool:
        """Whether `x` was computed from this process's rows or draws."""

    def written(self, but: Iterable[Tensor]) -> list[Tensor]:
        """The tensors from before the step that it has changed in place."""

    def finish(self, joined: Iterable[Tensor]) -> None:
        """A later watch raises `StaleShardError` for any own tensor but these."""


class Collectives(Protocol):
    """An optional capability. The first use connects the processes.

    Each raises ConnectionError if another process is gone. All processes must call the first three
    in the same order: `collective_checks.py` sees to that.
    """

    def all_gather_bytes(self, message: bytes) -> list[bytes]:
        """Every process's message, by rank."""

    def all_sum(self, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
        """For each tensor, the sum over processes of it times that process's `factor`.

        With the factor 0 a process adds nothing, not even a NaN. The results have no history.
        """

    def from_first(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copies of rank 0's tensors, which have the shapes and dtypes of these."""

    def gradient_buckets(self, weights: Sequence[Tensor], note_size: int) -> GradientBuckets:
        """For weights of these shapes and dtypes. A note of so many numbers travels with them."""

    def drop_buckets(self) -> None:
        """All processes call it after a failure, which may have left a round half done."""

    def first_is_waiting(self) -> bool:
        """Whether rank 0 has waited a while in the exchange that this process has yet to join."""

    def post(self, key: str, message: bytes) -> None:
        """Leaves a message for the others, and waits for none of them."""

    def posted(self, key: str) -> bytes | None:
        """The message under `key`, if there is one yet."""

    def linear_map(self, x: Tensor, function: Map, adjoint: Map) -> Tensor:
        """`function(x)`, whose gradient is `adjoint(upstream)`, and the other way round."""

    def library_joining(self, moments: Moments, shard: Joiner) -> AbstractContextManager[Any]:
        """Inside, the underlying library's own parts take in the rows of all processes.

        Args:
            moments: For its batch normalisation: the mean, variance and count along the last axis,
                or None if the rows are already those of all.
            shard: For its optimizers.
        """

    def keep_gradients(self, weights: Sequence[Tensor]) -> Callable[[], None]:
        """Gives what hands these weights the gradient tensors that they have now."""

    def row_watch(
        self, shard: Watched, counts: Sequence[int], shared: Iterable[Tensor]
    ) -> RowWatch:
        """A watch for one step.

        Args:
            shard: Whose step it is.
            counts: The different numbers of rows that processes have.
            shared: Tensors that are equal in all processes. Any other is compared.
        """
