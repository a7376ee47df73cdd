"""Stops a NaN before it reaches a weight."""

from collections.abc import Sequence
from contextvars import ContextVar

from kerasish.backend.deferred import deferred_checks
from kerasish.backend.selection import kernels
from kerasish.base.errors import NonFiniteError
from kerasish.base.types import Tensor

in_training_step: ContextVar[bool] = ContextVar("in_training_step", default=False)
MESSAGES = _LOSS, _GRADIENT = "The loss is NaN or infinite", "A gradient is NaN or infinite"


def check_losses(losses: Sequence[Tensor]) -> None:
    if require := deferred_checks.get():
        require(kernels.finite_flag(losses), _LOSS)
    elif not kernels.all_finite(losses):
        raise NonFiniteError(_LOSS)


def check_losses_in_step(losses: Sequence[Tensor]) -> None:
    """Outside `fit`, a tape may differentiate whatever it is given."""
    if in_training_step.get():
        check_losses(losses)


def check_gradients(gradients: Sequence[Tensor], names: Sequence[object]) -> None:
    """`names` has the variable of each gradient."""
    if require := deferred_checks.get():
        require(kernels.finite_flag(gradients), _GRADIENT)
    elif not kernels.all_finite(gradients):
        pairs = zip(gradients, names, strict=True)
        first = next(name for gradient, name in pairs if not kernels.all_finite([gradient]))
        raise NonFiniteError(
            f"The gradient of {getattr(first, 'path', first)!r} is NaN or infinite"
        )
