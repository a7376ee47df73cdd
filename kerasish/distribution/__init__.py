"""How several processes divide the rows, and the weights."""

from kerasish.base import ranks
from kerasish.base.not_offered import refusal
from kerasish.distribution.choices import (
    DataParallel,
    DeviceMesh,
    FullySharded,
    distribution,
    get_device_count,
    initialize,
    list_devices,
    set_distribution,
)
from kerasish.distribution.joint_calls import joint as joint
from kerasish.tracking import sharding
from kerasish.training.strategy import Strategy

__all__ = [
    "DataParallel",
    "DeviceMesh",
    "FullySharded",
    "LayoutMap",
    "ModelParallel",
    "TensorLayout",
    "distribute_tensor",
    "distribution",
    "get_device_count",
    "initialize",
    "list_devices",
    "set_distribution",
]

_LAYOUTS = "splitting a layer's work over devices, but FullySharded splits its weights"
ModelParallel, LayoutMap = refusal("ModelParallel", _LAYOUTS), refusal("LayoutMap", _LAYOUTS)
TensorLayout = refusal("TensorLayout", _LAYOUTS)
distribute_tensor = refusal("distribute_tensor", _LAYOUTS)


def strategy() -> Strategy:
    """The one for a run that starts now."""
    if not ranks.together():
        return Strategy()
    from kerasish.distribution.replicated import Replicated  # One process never loads them.
    from kerasish.distribution.sharded import Sharded

    is_sharded = sharding.in_use() or isinstance(distribution(), FullySharded)
    return Sharded() if is_sharded else Replicated()
