"""`as_torch_module`."""

from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.types import Config, Nest
from kerasish.graph.boundary import plain
from kerasish.layers import building
from kerasish.tracking import structure
from kerasish.tracking.trackable import check_nothing_is_missed, weights_by_path
from kerasish.tracking.variable import Variable


class _Forward:
    """Frozen layers get no gradients, so that a torch optimizer leaves them as they are."""

    gathered_at = -1
    frozen: list[Variable]

    def __call__(self, model: Any, training: bool, args: tuple, kwargs: Config) -> Nest:
        if self.gathered_at != structure.version:
            self.frozen, self.gathered_at = model.non_trainable_weights, structure.version
        held_back = [variable for variable in self.frozen if variable.storage.requires_grad]
        for variable in held_back:
            variable.allow_gradient(False)
        try:
            return nest.map_leaves(plain, model(*args, **{"training": training} | kwargs))
        finally:
            for variable in held_back:
                variable.allow_gradient(True)


def as_torch_module(model: Any) -> Any:
    building.require_built(model, "be a torch module")
    check_nothing_is_missed(model, may_be_saved=False)
    return kernels.model_as_module(model, _Forward(), dict(weights_by_path(model)))
