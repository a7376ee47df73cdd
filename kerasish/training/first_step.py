"""Mistakes that only a real step shows, and that would otherwise pass without a word."""

from collections.abc import Sequence
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest
from kerasish.base.errors import describe, warn
from kerasish.base.types import Nest, Tensor
from kerasish.ops.tape import GradientTape
from kerasish.tracking import proxies
from kerasish.tracking.variable import Variable
from kerasish.training.protocol import Trainable


class Reads(GradientTape):
    """Notes the variables that are read, as a tape does, but differentiates nothing."""

    _is_timed = False  # So `fit` works where the backend cannot tell the time.

    def __init__(self) -> None:
        super().__init__()
        self.spent = True
        self.variables: dict[Variable, None] = {}

    def read(self, variable: Variable, value: Tensor) -> Tensor:
        self.variables[variable] = None
        return value


def warn_of_stray_parameters(model: Trainable, outputs: Nest) -> None:
    """Torch code reads its parameters unseen, so they are looked for in the outputs' history."""
    if found := kernels.parameters_behind(nest.flatten(outputs)):
        known = {id(variable.storage) for variable in model.weights}.union(proxies.opted_out)
        if shapes := sorted(tuple(x.shape) for x in found if id(x) not in known):
            warn(
                f"{describe(model)} uses torch parameters that it does not hold, of shapes "
                f"{shapes!s:.80}, so they are neither trained nor saved. Keep their module on an "
                "attribute. If this is intended, call requires_grad_(False) on it."
            )


def warn_of_untracked(model: Trainable, called: Sequence[Any], read: Sequence[Variable]) -> None:
    """`called` has the layers that the forward pass went through, and `read` its variables."""
    known = set(model.weights)
    for layer in called:
        if layer._kerasish_ledger.opted_out:
            known.update(layer.weights)
    for layer in reversed(called):  # Outer ones first.
        if strays := set(layer.trainable_weights) - known:
            known |= strays
            warn(
                f"{describe(model)} calls {describe(layer)} but does not hold it, so it is neither "
                "trained nor saved. Make it in __init__ and keep it on an attribute, or in a list "
                "or dict on one. If this is intended, freeze it or mark it with no_dependency."
            )
    # Keras 2 scripts use `K.variable` for constants that a callback sets.
    learned = (v for v in read if v.trainable and not hasattr(v, "_kerasish_not_of_graphs"))
    if unheld := [v for v in learned if not v.opted_out and v not in known]:
        known.update(variable for layer in called for variable in layer.weights)
        if names := [v.path for v in unheld if v not in known and dtypes.is_float(v.dtype)]:
            warn(
                f"{describe(model)} uses {', '.join(map(repr, names))} but does not hold it, so it "
                "is neither trained nor saved. Keep it on an attribute of a layer, or in a list or "
                "dict on one. If this is intended, make it with trainable=False."
            )
