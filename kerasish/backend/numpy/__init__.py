"""A backend that loads, predicts and evaluates with NumPy alone. It does not train."""

from kerasish.backend.numpy.arithmetic import *
from kerasish.backend.numpy.collectives import *
from kerasish.backend.numpy.compiling import *
from kerasish.backend.numpy.fused import *
from kerasish.backend.numpy.history import *
from kerasish.backend.numpy.linalg import *
from kerasish.backend.numpy.modules import *
from kerasish.backend.numpy.nn import *
from kerasish.backend.numpy.no_training import *
from kerasish.backend.numpy.precision import *
from kerasish.backend.numpy.randomness import *
from kerasish.backend.numpy.shaping import *
from kerasish.backend.numpy.storage import *
from kerasish.backend.numpy.traces import *
