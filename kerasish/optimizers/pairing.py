"""Matches gradients with their variables."""

from collections.abc import Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.errors import describe, warn
from kerasish.base.types import Tensor
from kerasish.graph.boundary import plain
from kerasish.tensors.convert import as_tensor
from kerasish.tracking.sharding import Sharded
from kerasish.tracking.variable import Variable


def checked_gradients(
    owner: object, gradients: Sequence[Any], variables: Sequence[Variable]
) -> list[Tensor | None]:
    """A user's gradients as plain tensors, once each is known to fit its variable."""
    if len(gradients) != len(variables):
        raise ValueError(
            f"{describe(owner)}: got {len(gradients)} gradients for {len(variables)} variables."
        )
    by_variable: dict[Variable, Tensor] = {}
    for gradient, variable in zip(gradients, variables, strict=True):
        if not isinstance(variable, Variable):
            raise TypeError(
                f"{describe(owner)}: got {type(variable).__name__}, expected a Variable."
            )
        if variable in by_variable:
            raise ValueError(f"{describe(owner)}: got {variable.path!r} twice. List it once.")
        if gradient is not None and isinstance(variable, Sharded):
            gradient = variable.own_gradient(gradient)
        elif gradient is not None:
            gradient = as_tensor(plain(gradient), variable.dtype)
            if kernels.is_differentiable(gradient):
                gradient = kernels.stop_gradient(gradient)
            if tuple(gradient.shape) != variable.shape:
                raise ValueError(
                    f"{describe(owner)}: got a gradient of shape {tuple(gradient.shape)} for "
                    f"{variable.path!r}, expected {variable.shape}."
                )
        by_variable[variable] = gradient
    return list(by_variable.values())


def without_missing(
    gradients: Sequence[Tensor | None], variables: Sequence[Variable], warned: set[Variable]
) -> tuple[list[Tensor], list[Variable]]:
    """Drops the variables that have no gradient. Warns of those not in `warned`, and adds them."""
    pairs = list(zip(gradients, variables, strict=True))
    missing = [variable for gradient, variable in pairs if gradient is None]
    advice = (
        "The loss does not depend on them, or only through an operation without a gradient. "
        "Use them in `call`, or make them with trainable=False."
    )
    if len(missing) == len(variables):
        names = ", ".join(repr(variable.path) for variable in missing)
        raise ValueError(f"No gradients for any variable: {names}. {advice}")
    if new := [variable for variable in missing if variable not in warned]:
        warned.update(new)
        names = ", ".join(repr(variable.path) for variable in new)
        warn(f"No gradient for {names}: they will not train. {advice}")
    kept = [pair for pair in pairs if pair[0] is not None]
    return [pair[0] for pair in kept], [pair[1] for pair in kept]
