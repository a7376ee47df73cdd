"""Optimizers."""

from kerasish.optimizers import schedules
from kerasish.optimizers.adam import Adam, AdamW
from kerasish.optimizers.optimizer import Optimizer, deserialize, get, serialize
from kerasish.optimizers.rmsprop import RMSprop
from kerasish.optimizers.sgd import SGD
