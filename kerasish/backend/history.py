"""Gradients that users define, and where the values for a backward pass are kept."""

from collections.abc import Callable, Sequence
from typing import Protocol

from kerasish.base.types import Tensor

Tensors = Sequence[Tensor]
# Takes the upstream gradients, the outputs and the inputs. Gives the inputs' gradients.
Backward = Callable[[Tensors, Tensors, Tensors], Sequence[Tensor | None]]


class History(Protocol):
    """Part of `interface.Backend`."""

    def is_recording(self) -> bool:
        """Whether what is computed now gets a history."""

    def is_differentiable(self, x: Tensor) -> bool: ...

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
