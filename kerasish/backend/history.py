"""Gradients that users define, and where the values for a backward pass are kept."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor

Tensors = Sequence[Tensor]
# Takes the upstream gradients, the outputs and the inputs. Gives the inputs' gradients.
Backward = Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]]
Periods = Sequence[Sequence[int]]  # Each a start and an end on `history_clock()`.
Fetch = Callable[[], Tensor]
# The first of a pair of saved-tensor hooks. Its result must not hold the value's history.
Pack = Callable[[Tensor], Fetch]
KEPT_TAPES = 4  # Of how many tapes the gradients can be differentiated by a later `backward()`.


class CompactPack(Protocol):
    def __call__(self, x: Tensor) -> Fetch: ...

    def settle(self) -> None:
        """Deals now with the values that nothing else holds any more."""


class WeightAlias(Protocol):
    """A weight's memory, which the weight can leave, so that a recording outlasts an update."""

    def stands_for(self, weight: Tensor, tracer: object) -> bool:
        """Whether it is still that weight's memory, and made in this trace or outside any."""

    def read(self) -> Tensor:
        """Its gradient goes on to the weight."""

    def before_write(self, is_needed: bool) -> bool:
        """Moves the weight to new memory if the old values are needed, and else makes a backward
        pass through them an error. Gives whether the alias can be used further.
        """

    def is_spoiled(self) -> bool:
        """Whether the weight has been changed without `before_write`."""


class Recording(Protocol):
    """One tape's history, kept for `backward()` while its gradients live and it is recent."""

    def close(self, targets: Tensors, sources: Tensors, periods: Periods) -> None:
        """Nothing else needs the history between these, so it is freed after that."""


class Replay(Protocol):
    """Lets a backward pass run some code again, with the library's state as it was."""

    def note(self, named: Iterable[Any]) -> None:
        """Notes the modes and buffers of those objects that are the library's modules."""

    def first(self) -> AbstractContextManager[Any]:
        """Goes around the first run, and notes the modules that are called in it."""

    def again(self) -> AbstractContextManager[Any]:
        """Inside, those are as they were, and what changes them has no lasting effect."""

    def expect(self, tensors: Tensors) -> None:
        """Keeps a few values of each."""

    def agrees(self, tensors: Tensors) -> bool:
        """Whether they are what was expected, if anything was."""


class History(Protocol):
    """An optional capability."""

    def is_recording(self) -> bool:
        """Whether what is computed now gets a history."""

    def is_differentiable(self, x: Tensor) -> bool: ...

    def comes_from(self, x: Tensor, roots: Tensors, periods: Periods, or_weights: bool) -> bool:
        """Whether `x` was computed, within the periods, from a root or else from any weight."""

    def alias_of_weight(self, weight: Tensor, tracer: object) -> WeightAlias: ...

    def lazily_differentiable(
        self,
        values: Tensors,
        targets: Tensors,
        sources: Tensors,
        upstream: Tensors,
        periods: Periods,
        recording: Recording | None,
    ) -> tuple[Tensors, Recording]:
        """`values`, which `gradients` gave for the other arguments and kept the history of, as
        tensors that a later `backward()` can go through. `recording` is None for a tape's first
        gradients, and then what came second in the result.
        """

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

    def checkpoint(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, which keeps only its arguments, and runs again for the gradient."""

    def compact_pack_hook(self, swap: bool) -> CompactPack:
        """Keeps equal values once. With `swap`, it moves what nothing else holds a tier down."""

    def saved_tensors_hooks(self, pack: Pack) -> AbstractContextManager[Any]:
        """Inside, each value that a backward pass will need is given to `pack`."""

    def current_pack_hook(self) -> Pack | None:
        """What an enclosing `saved_tensors_hooks`, or the library's own kind of it, has set."""

    def swapped_out(self, x: Tensor) -> Fetch:
        """A copy with history, whose values wait on the host if from a GPU, and else in a file."""

    def replay(self, earlier: Replay | None) -> Replay:
        """With the present settings. `earlier` is that of the iterations just before."""
