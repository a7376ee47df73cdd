"""Stops a NaN or an infinity before it reaches a weight."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError
from kerasish.base.types import Nest, Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.tracking.variable import Variable

_FAULT = "NaN or infinite"
_SQUARE_FITS = 2.0**63
_MOST_NAMED = 4


class NonFinite(str):
    """The message of a check whose failure is a `NonFiniteError`, also when it is read later."""


_LOSS = NonFinite(f"The loss is {_FAULT}")


def is_finite(tensors: Nest) -> bool:
    found = filter(kernels.is_tensor, nest.flatten(tensors))
    return kernels.all_finite([x for x in found if kernels.dtype(x) in dtypes.FLOATS])


def check_losses(losses: Sequence[Tensor]) -> None:
    if not values_are_readable():
        check(kernels.finite_flag(losses), _LOSS)
    elif not kernels.all_finite(losses):
        raise NonFiniteError(str(_LOSS))


def check_losses_in_step(losses: Sequence[Tensor]) -> None:
    """Outside `fit`, a tape may differentiate whatever it is given."""
    if context.in_training_step:
        check_losses(losses)


def _refusal(message: str, fix: str) -> NonFiniteError:
    error = NonFiniteError(str(message))
    error.add_note(f"The update was not applied. {fix}")
    return error


def check_gradients(
    gradients: Sequence[Tensor],
    variables: Sequence[Variable],
    is_squared: Callable[[Variable], bool],
    only_if: Tensor | None = None,
) -> float:
    """Each has to be finite, and so has its square in at least 32 bits if the update takes that.

    Gives about the largest magnitude or more, or infinity if it has learnt no bound.
    """
    is_readable = values_are_readable()
    if is_readable and (norm := kernels.joint_norm(gradients)) < _SQUARE_FITS:
        return norm
    if is_readable and only_if is not None and not only_if:
        return math.inf
    pairs = list(zip(gradients, variables, strict=True))
    squared = [v.dtype != "float16" and is_squared(v) for v in variables]
    if not is_readable:
        tensors = [g for g, squares in zip(gradients, squared, strict=True) if not squares]
        tensors += kernels.squares([g for g, s in zip(gradients, squared, strict=True) if s])
        holds = kernels.finite_flag(tensors)
        message = NonFinite(f"A gradient{' or its square' * any(squared)} is {_FAULT}")
        check(holds if only_if is None else holds | ~only_if, message)
        return math.inf
    for gradient, variable in pairs:
        if not kernels.all_finite([gradient]):
            raise NonFiniteError(f"The gradient of {variable.path!r} is {_FAULT}")
    for (gradient, variable), squares in zip(pairs, squared, strict=True):
        if squares and not kernels.all_finite(kernels.squares([gradient])):
            raise _refusal(
                f"The gradient of {variable.path!r} is so large "
                f"({max(map(abs, kernels.extremes(gradient))):.1e}) that its square, which the "
                f"optimizer needs, is infinite in {variable.dtype}",
                "Set clipnorm, or scale the inputs.",
            )
    return math.inf


def _is_no_worse(old: Tensor, new: Tensor) -> Tensor:
    """An infinity may stay as it is, as in a mask, and a NaN may become anything."""
    is_sound = (abs(new) < math.inf) | (new == old) | kernels.unary("isnan", old)
    # A compiler makes vector code of a sum, but not of `all`.
    return kernels.cast(~is_sound, "float32").sum() == 0


def check_changes(changes: Sequence[tuple[Variable, Tensor, Tensor]], cause: str, fix: str) -> None:
    """Each change is a variable with its old and its new value, and `cause` made them."""
    floats = [change for change in changes if change[0].dtype in dtypes.FLOATS]
    if values_are_readable() and kernels.all_finite([new for _, _, new in floats]):
        return
    groups: Iterable = [([i], change[1:]) for i, change in enumerate(floats)]
    if not values_are_readable():
        groups = kernels.together([old for _, old, _ in floats], [new for _, _, new in floats])
    for places, (old, new) in groups:
        variables = [floats[i][0] for i in places]
        names = ", ".join(repr(variable.path) for variable in variables[:_MOST_NAMED])
        names += f" and {len(places) - _MOST_NAMED} more" * (len(places) > _MOST_NAMED)
        which = f"one of {names}" if len(places) > 1 else names
        message = NonFinite(f"{cause} would make {which} {_FAULT} in {variables[0].dtype}")
        check(_is_no_worse(old, new), message, partial(_refusal, message, fix))
