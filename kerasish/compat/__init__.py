"""Keras 2's tensor functions. Users reach them as `from kerasish import backend as K`."""

from kerasish.compat import loops, nn, state, tensors
from kerasish.compat.loops import *
from kerasish.compat.nn import *
from kerasish.compat.state import *
from kerasish.compat.tensors import *

NAMES = frozenset({*loops.__all__, *nn.__all__, *state.__all__, *tensors.__all__})
