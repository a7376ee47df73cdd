"""Whether the gradients that an optimizer divides by its loss scale were multiplied by it."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import observing
from kerasish.base.built_in import has_built_in
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.tracking.variable import Variable


def hide_from_hooks(scaled: Tensor, scale: Any) -> None:
    """They are to get the gradients of the loss itself."""
    if observing.hooked:
        kernels.note_loss_scale(scaled, scale)


class Scalings:
    """Each backward pass through a scaled loss is good for one update of each variable."""

    def __init__(self) -> None:
        self._passes = 0.0
        self._updates: Counter[Variable] = Counter()

    def __reduce__(self) -> tuple:
        return Scalings, ()

    def _count(self) -> None:
        self._passes += 1

    def noting(self, loss: Tensor, scaled: Tensor, scale: Any) -> Tensor:
        if isinstance(loss, Real):  # The user asks for the scale, to multiply by it by hand.
            self._passes = math.inf
        elif kernels.is_tensor(scaled) and kernels.is_differentiable(scaled):
            kernels.on_backward(scaled, self._count)
            hide_from_hooks(scaled, scale)
        else:  # A gradient, or what a backward pass starts from.
            self._count()
        return scaled

    def spend(self, optimizer: object, variables: Sequence[Variable]) -> None:
        if is_dry_run() or not has_built_in(type(optimizer), "scale_loss"):
            return
        if any(self._updates[variable] >= self._passes for variable in variables):
            raise ValueError(
                f"{describe(optimizer)}: these gradients are not of a scaled loss, so dividing "
                "them by the loss scale would make them too small. Differentiate "
                "optimizer.scale_loss(loss). To train without a scale, use a plain optimizer, and "
                "compile with auto_scale_loss=False. No weight was changed."
            )
        self._updates.update(variables)
