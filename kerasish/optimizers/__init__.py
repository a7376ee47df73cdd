"""Optimizers."""

from kerasish.base import old_paths
from kerasish.optimizers import schedules
from kerasish.optimizers.adagrad_kin import Adadelta, Adafactor, Adagrad, Ftrl
from kerasish.optimizers.adam import Adam, AdamW
from kerasish.optimizers.adam_kin import Adamax, Lamb, Lion, Nadam
from kerasish.optimizers.loss_scale import LossScaleOptimizer
from kerasish.optimizers.muon import Muon
from kerasish.optimizers.optimizer import Optimizer, deserialize, get, serialize
from kerasish.optimizers.rmsprop import RMSprop
from kerasish.optimizers.sgd import SGD

# Keras 2's names. Three of them hide a module of this package, which `from` still finds.
adadelta, adagrad, adam, adamax = Adadelta, Adagrad, Adam, Adamax
nadam, rmsprop, sgd = Nadam, RMSprop, SGD

__all__ = [
    "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Ftrl", "Lamb", "Lion",
    "LossScaleOptimizer", "Muon", "Nadam", "Optimizer", "RMSprop", "deserialize", "get",
    "schedules", "serialize",
]  # fmt: skip

old_paths.serve_old_names(__name__)
