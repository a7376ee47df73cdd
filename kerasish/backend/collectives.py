"""Exchanges between the processes of one run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor

Map = Callable[[Tensor], Tensor]
Moments = Callable[[Tensor], tuple[Tensor, Tensor, Tensor] | None]
Join = Callable[[list[Tensor | None], list[Tensor]], Sequence[Tensor | None]]


class Collectives(Protocol):
    """Part of `interface.Backend`. The first use connects the processes.

    Each raises ConnectionError if another process is gone. All processes must call the first three
    in the same order: `collective_checks.py` sees to that.
    """

    def all_gather_bytes(self, message: bytes) -> list[bytes]:
        """Every process's message, by rank."""

    def all_sum(self, tensors: Sequence[Tensor], factor: float) -> list[Tensor]:
        """For each tensor, the sum over processes of it times that process's `factor`.

        With the factor 0 a process adds nothing, not even a NaN. Tensors travel in buckets, and the
        results have no history.
        """

    def from_first(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copies of rank 0's tensors, which have the shapes and dtypes of these."""

    def post(self, key: str, message: bytes) -> None:
        """Leaves a message for the others, and waits for none of them."""

    def posted(self, key: str) -> bytes | None:
        """The message under `key`, if there is one yet."""

    def linear_map(self, x: Tensor, function: Map, adjoint: Map) -> Tensor:
        """`function(x)`, whose gradient is `adjoint(upstream)`, and the other way round."""

    def library_joining(
        self, moments: Moments, join: Join, drops: bool
    ) -> AbstractContextManager[Any]:
        """Inside, the underlying library's own parts take in the rows of all processes.

        Args:
            moments: For its batch normalisation: the mean, variance and count along the last axis,
                or None if the rows are already those of all.
            join: For its optimizers: from their gradients and weights, the gradients to apply.
            drops: False turns its dropout off, so that a step can be repeated.
        """
