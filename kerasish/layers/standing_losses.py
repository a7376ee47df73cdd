"""Functions that were given to `add_loss`, in copies and in files."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from kerasish.base.closures import names_in
from kerasish.base.errors import describe
from kerasish.base.types import Tensor
from kerasish.tracking.walk import search

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


@dataclass(eq=False)
class StandingLoss:
    """A function given to `add_loss`. In a copied layer it reads the copy's weights."""

    compute: Callable[[], Tensor]

    def __call__(self) -> Tensor:
        return self.compute()

    def __deepcopy__(self, memo: dict) -> "StandingLoss":
        def copied(value: Any) -> Any:
            has_state = any(search(value, "", set(), "add_loss"))
            return copy.deepcopy(value, memo) if has_state else value

        f = self.compute
        if not isinstance(f, FunctionType):
            return StandingLoss(copy.deepcopy(f, memo))
        defaults = tuple(map(copied, f.__defaults__ or ()))
        cells = tuple(CellType(copied(cell.cell_contents)) for cell in f.__closure__ or ())
        outer = f.__globals__
        named = {name: outer[name] for name in names_in(f.__code__) if name in outer}
        own = {name: new for name, old in named.items() if (new := copied(old)) is not old}
        scope = _Scope(outer, own) if own else outer
        rebound = FunctionType(f.__code__, scope, f.__name__, defaults, cells)
        rebound.__kwdefaults__ = f.__kwdefaults__
        return StandingLoss(rebound)


class _Scope(dict):
    """A module's globals, with other values for some. A script's layers are among them."""

    def __init__(self, outer: dict[str, Any], own: dict[str, Any]) -> None:
        super().__init__(own)
        self.outer = outer

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.outer

    def __missing__(self, name: str) -> Any:
        return self.outer[name]


@dataclass(eq=False)
class AwaitedLosses:
    """On a loaded layer, stands for the functions that `add_loss` got. No file holds code."""

    layer: "Layer"
    count: int

    def __call__(self) -> float:
        if (lacking := self.count - len(own_losses(self.layer))) > 0:
            raise ValueError(
                f"{describe(self.layer)} had {lacking} more loss from add_loss(function) when it "
                "was saved, and a file holds no code. Call its add_loss again; to go without, with "
                "lambda: 0.0."
            )
        return 0.0


def own_losses(layer: "Layer") -> list[Callable[[], Tensor]]:
    losses = layer._kerasish_state.standing_losses
    return [loss for loss in losses if not isinstance(loss, AwaitedLosses)]


def loss_count(layer: "Layer") -> int:
    """Of the functions that it has had from `add_loss`, before it was loaded too."""
    losses = layer._kerasish_state.standing_losses
    awaited = (loss.count for loss in losses if isinstance(loss, AwaitedLosses))
    return max([len(own_losses(layer)), *awaited])
