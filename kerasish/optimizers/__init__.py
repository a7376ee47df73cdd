"""Optimizers."""

import typing as _typing

from kerasish.base import lazy, old_paths, registry
from kerasish.optimizers import schedules
from kerasish.optimizers.adagrad_kin import Adadelta, Adafactor, Adagrad, Ftrl
from kerasish.optimizers.adam import Adam, AdamW
from kerasish.optimizers.adam_kin import Adamax, Lamb, Lion, Nadam
from kerasish.optimizers.loss_scale import LossScaleOptimizer
from kerasish.optimizers.multi import MultiOptimizer, OptimizerMap
from kerasish.optimizers.muon import Muon
from kerasish.optimizers.optimizer import Optimizer, deserialize, get
from kerasish.optimizers.optimizer import family as _family
from kerasish.optimizers.rmsprop import RMSprop
from kerasish.optimizers.schedule_free import ScheduleFreeAdamW
from kerasish.optimizers.sgd import SGD

if _typing.TYPE_CHECKING:
    import kerasish.optimizers as _optimizers
    from kerasish.optimizers.torch_optimizer import TorchOptimizer

    legacy = _optimizers

serialize = registry.renaming(registry.serialize, "optimizer")
# Keras 2's names. Three of them hide a module of this package, which `from` still finds.
adadelta, adagrad, adam, adamax = Adadelta, Adagrad, Adam, Adamax
nadam, rmsprop, sgd = Nadam, RMSprop, SGD

__all__ = [
    "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Ftrl", "Lamb", "Lion",
    "LossScaleOptimizer", "MultiOptimizer", "Muon", "Nadam", "Optimizer", "OptimizerMap", "RMSprop",
    "ScheduleFreeAdamW", "TorchOptimizer", "deserialize", "get", "schedules", "serialize",
]  # fmt: skip

old_paths.serve_old_names(__name__)
lazy.offer(__name__, {"torch_optimizer": "TorchOptimizer"})
_family.members = lazy.Members(_family.members, __name__, ["TorchOptimizer"])
