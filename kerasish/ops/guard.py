"""Stops a NaN before it reaches a weight."""

from collections.abc import Sequence

from kerasish.backend.checks import check, values_are_readable
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError
from kerasish.base.types import Nest, Tensor

MESSAGES = _LOSS, _GRADIENT = "The loss is NaN or infinite", "A gradient is NaN or infinite"


def is_finite(tensors: Nest) -> bool:
    found = filter(kernels.is_tensor, nest.flatten(tensors))
    return kernels.all_finite([x for x in found if kernels.dtype(x) in dtypes.FLOATS])


def check_losses(losses: Sequence[Tensor]) -> None:
    if not values_are_readable():
        check(kernels.finite_flag(losses), _LOSS)
    elif not kernels.all_finite(losses):
        raise NonFiniteError(_LOSS)


def check_losses_in_step(losses: Sequence[Tensor]) -> None:
    """Outside `fit`, a tape may differentiate whatever it is given."""
    if context.in_training_step:
        check_losses(losses)


def check_gradients(gradients: Sequence[Tensor], names: Sequence[object]) -> None:
    """`names` has the variable of each gradient."""
    if not values_are_readable():
        check(kernels.finite_flag(gradients), _GRADIENT)
    elif not kernels.all_finite(gradients):
        pairs = zip(gradients, names, strict=True)
        first = next(name for gradient, name in pairs if not kernels.all_finite([gradient]))
        raise NonFiniteError(
            f"The gradient of {getattr(first, 'path', first)!r} is NaN or infinite"
        )
