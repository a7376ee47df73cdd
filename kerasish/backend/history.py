"""Gradients that users define, and where the values for a backward pass are kept."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor

Tensors = Sequence[Tensor]
# Takes the upstream gradients, the outputs and the inputs. Gives the inputs' gradients.
Backward = Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]]
Fetch = Callable[[], Tensor]
# Takes a value that a backward pass will need. Its result must not hold the value's history.
Keep = Callable[[Tensor], Fetch]


class Keeper(Protocol):
    def __call__(self, x: Tensor) -> Fetch: ...

    def settle(self) -> None:
        """Deals now with the values that nothing else holds any more."""


class History(Protocol):
    """Part of `interface.Backend`."""

    def is_recording(self) -> bool:
        """Whether what is computed now gets a history."""

    def is_differentiable(self, x: Tensor) -> bool: ...

    def comes_from(
        self, x: Tensor, roots: Tensors, periods: Sequence[Sequence[int]], or_weights: bool
    ) -> bool:
        """Whether `x` was computed, within the periods, from a root or else from any weight."""

    def with_gradient(
        self,
        outputs: Tensors,
        inputs: Tensors,
        backward: Backward,
        keeps_outputs: bool,
        keeps_inputs: bool,
    ) -> Tensors:
        """The values of `outputs`, whose history is `backward` alone.

        That gets zeros for an output that nothing used, and empty lists for what is not kept.
        """

    def keeper(self, swap: bool) -> Keeper:
        """Keeps equal values once. With `swap`, it moves what nothing else holds a tier down."""

    def keeping_with(self, keep: Keep) -> AbstractContextManager[Any]:
        """Inside, each value that a backward pass will need is given to `keep`."""

    def current_keep(self) -> Keep | None:
        """What an enclosing `keeping_with`, or the library's own kind of it, has set."""

    def swapped_out(self, x: Tensor) -> Fetch:
        """Copies the values a tier down at once: to the host from a GPU, and else to a file."""

    def replayer(self) -> Callable[[], AbstractContextManager[Any]]:
        """Gives blocks in which a backward pass can run forward code with the present settings.

        The statistics of the library's own modules are put back after each.
        """
