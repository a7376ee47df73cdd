"""Gradients and updates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from kerasish.base.types import Tensor


class Training(Protocol):
    """An optional capability, together with `History`."""

    def prepare_training(self) -> None: ...

    def recording(self, enabled: bool) -> AbstractContextManager[Any]:
        """Turns the recording of history on or off."""

    def set_differentiable(self, x: Tensor, enabled: bool) -> None:
        """Says whether gradients may be asked for with respect to `x`."""

    def stop_gradient(self, x: Tensor) -> Tensor: ...

    def gradients(
        self,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        upstream: Sequence[Tensor] | None = None,
        keep_history: bool = False,
        differentiable: bool = False,
        periods: Sequence[Sequence[int]] | None = None,
    ) -> Sequence[Tensor | None]:
        """Of the targets' sum, with None for a source that is not connected.

        Without `upstream`, the targets are scalars. With `periods`, each a start and an end on
        `history_clock()`, what was computed at any other time is a constant.
        """

    def is_of_weight(self, x: Tensor) -> bool:
        """Whether `x` is a weight, or a view of one. True if it cannot tell."""

    def clear_gradient(self, weight: Tensor, set_to_none: bool = True) -> None:
        """Forgets what the library's own `backward()` left on a weight."""

    def on_backward(self, x: Tensor, action: Callable[[], None]) -> None:
        """`action` runs each time that a backward pass goes through `x`."""

    def on_gradients(
        self, tensors: Sequence[Tensor], action: Callable[[Sequence[Tensor | None]], None]
    ) -> None:
        """After each backward pass that reaches any of them, `action` gets copies of them all."""

    def note_loss_scale(self, scaled: Tensor, scale: Any) -> None:
        """In a pass through `scaled`, `on_gradients` divides by `scale`, in 32 bits or more."""

    def watching_backward(
        self,
        results: Sequence[Tensor],
        since: int,
        before: Callable[[Sequence[Tensor | None]], None],
        after: Callable[[Sequence[Tensor | None]], None],
    ) -> AbstractContextManager[Any]:
        """Watches the operations behind `results` from `since` on `history_clock()`, except those
        that are watched already. In a backward pass, `before` gets the gradients that each one
        takes, and `after` those that it gives.
        """

    def labelled(self, label: str) -> AbstractContextManager[Any]:
        """Names a stretch of time in the library's own profiler."""

    def profiling(self, keep: Callable[[bytes], None]) -> AbstractContextManager[None]:
        """Runs that profiler. At the end, `keep` gets a trace in Chrome's format."""

    def detached_alias(self, weight: Tensor) -> Tensor:
        """The memory of `weight` with no tie to it."""

    def branch(self, x: Tensor) -> Tensor:
        """A differentiable alias of `x`: its gradient covers the uses of the alias alone."""

    def history_clock(self) -> int:
        """Rises with each recorded operation."""

    def recorded_at(self, x: Tensor) -> int | None:
        """`history_clock()` just before `x` was computed, or None if it has no history."""

    def finite_flag(self, tensors: Sequence[Tensor]) -> Tensor:
        """`all_finite` as a boolean scalar, without waiting."""

    def joint_norm(self, tensors: Sequence[Tensor]) -> float:
        """Roughly the Euclidean norm of all values, or infinity if float32 lacks its square."""

    def squares(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """For a check that they are finite. So it may give only the largest of each tensor's."""

    def together(self, *columns: Sequence[Tensor]) -> Iterator[tuple[list[int], list[Tensor]]]:
        """Groups of places, each with its tensors from every column joined into one.

        The tensors at one place have one shape. A group of one gives them as they are.
        """

    def map_together(
        self, formula: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]
    ) -> list[Tensor]:
        """An elementwise `formula` of each tensor, run on those that `together` joins."""

    def update_together(
        self,
        formula: Callable[..., Sequence[Tensor]],
        written: Sequence[Sequence[Tensor]],
        read: Sequence[Sequence[Tensor]],
    ) -> None:
        """In place. From all columns, the elementwise `formula` gives those that are `written`."""

    def update_by_parts(
        self,
        formula: Callable[..., Sequence[Tensor]],
        written: Sequence[Sequence[Tensor]],
        read: Sequence[Sequence[Tensor]],
        stacks: bool,
    ) -> None:
        """`update_together` for a `formula` that first gets the sizes of the tensors in a group.

        With `stacks`, only those of one shape are joined, along a new first axis.
        """

    def norms_of_parts(self, x: Tensor, sizes: Sequence[int], order: float) -> Tensor:
        """In place of each value, the norm of the run that it is in. `x` is runs of these sizes."""

    def write_count(self, tensors: Sequence[Tensor]) -> object:
        """A value that compares unequal once `assign` has changed one of them."""

    def scale_and_add(
        self, targets: Sequence[Tensor], keep: float, terms: Sequence[Tensor] | None, add: float
    ) -> None:
        """In place: `target = keep * target + add * term`."""

    def adam_update(
        self,
        weights: Sequence[Tensor],
        gradients: Sequence[Tensor],
        slots: Sequence[Sequence[Tensor]],
        step_size: float,
        betas: tuple[float, float],
        epsilon: float,
    ) -> None:
        """Keras's Adam, in place. `step_size` is the learning rate with the bias corrections.

        `slots` has the momentums, velocities and, for AMSGrad, maxima.
        """

    def rmsprop_update(
        self,
        targets: Sequence[Tensor],
        gradients: Sequence[Tensor],
        velocities: Sequence[Tensor],
        averages: Sequence[Tensor] | None,
        rho: float,
        epsilon: float,
        scale: float,
    ) -> None:
        """In place: updates the moving moments, and adds `scale * gradient / rms` to `targets`."""
