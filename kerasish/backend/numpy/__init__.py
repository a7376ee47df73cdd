"""A backend that loads, predicts and evaluates with NumPy alone. It does not train."""

from kerasish.backend.numpy.arithmetic import *
from kerasish.backend.numpy.linalg import *
from kerasish.backend.numpy.nn import *
from kerasish.backend.numpy.numerics import *
from kerasish.backend.numpy.randomness import *
from kerasish.backend.numpy.shaping import *
from kerasish.backend.numpy.storage import *
