"""Gradients that users define, and where the values for a backward pass are kept."""

from collections.abc import Callable, Iterable, Sequence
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


class Replay(Protocol):
    """Lets a backward pass run some iterations again, with the library's state as it was."""

    def note(self, named: Iterable[Any]) -> None:
        """Notes the modes and buffers of those objects that are the library's modules."""

    def first(self) -> AbstractContextManager[Any]:
        """Goes around each iteration, and notes the modules that are called in it."""

    def again(self) -> AbstractContextManager[Any]:
        """Inside, those are as they were, and what changes them has no lasting effect."""

    def expect(self, tensors: Tensors) -> None:
        """Keeps a few values of each."""

    def agrees(self, tensors: Tensors) -> bool:
        """Whether they are what was expected, if anything was."""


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
        """A copy with history, whose values wait on the host if from a GPU, and else in a file."""

    def replay(self, earlier: Replay | None) -> Replay:
        """With the present settings. `earlier` is that of the iterations just before."""
