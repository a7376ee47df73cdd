"""Makes a `Loss` of whatever `compile` takes as one."""

from typing import Any

from kerasish.base.torch_objects import is_module
from kerasish.base.types import DType
from kerasish.losses import foreign
from kerasish.losses.loss import Loss, UsersFunction, class_for, family
from kerasish.losses.torch_loss import TorchLoss, is_of_torch


def takes_outputs_first(loss: Any) -> bool:
    """Refuses a module that does not say."""
    if not is_module(loss):
        function, _ = foreign.unwrapped(loss)
        is_error = foreign.name_in("torchmetrics.functional.regression", function)
        return is_of_torch(loss) or bool(is_error and foreign.place_of_targets(loss) == "second")
    if foreign.base_in("torchmetrics.metric", loss) == "Metric":
        raise ValueError(
            f"Got the metric {foreign.label_of(loss)} as a loss or a function. It keeps a state "
            "over batches: pass it in `metrics`, or use its function in torchmetrics.functional."
        )
    place = foreign.place_of_targets(loss.forward)
    if place is None and not is_of_torch(loss):
        raise foreign.unknown_order(loss, "forward")
    return place != "first"


def if_foreign(given: Any) -> Any:
    """Ours, for a loss of Keras's or of torch's. Anything else passes through."""
    given = foreign.from_keras(given, family, "Loss")
    if isinstance(given, Loss) or not callable(given):
        return given
    if takes_outputs_first(given):
        return TorchLoss(given)
    foreign.check_targets_come_first(given)
    return given


def as_loss(identifier: Any, dtype: DType = None) -> Loss:
    loss = if_foreign(family.get(identifier))
    if isinstance(loss, Loss):
        return loss
    if not callable(loss):
        raise ValueError(f"Got {identifier!r} as a loss, expected a name, a Loss or a function.")
    function, options = foreign.unwrapped(loss)
    cls = class_for(function)
    return cls(**options, dtype=dtype) if cls else UsersFunction(loss, dtype)
