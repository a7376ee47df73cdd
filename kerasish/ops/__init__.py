"""Tensor functions. Each takes tensors, variables, arrays, lists and symbolic tensors."""

from kerasish.base import old_paths as _old_paths
from kerasish.ops import image, linalg
from kerasish.ops.activation import *
from kerasish.ops.attention import *
from kerasish.ops.branches import *
from kerasish.ops.convolution import *
from kerasish.ops.core import *
from kerasish.ops.creation import *
from kerasish.ops.crossentropy import *
from kerasish.ops.ctc import *
from kerasish.ops.defined import *
from kerasish.ops.diagonals import *
from kerasish.ops.elementwise import *
from kerasish.ops.indexing import *
from kerasish.ops.linalg import norm
from kerasish.ops.loops import *
from kerasish.ops.normalization import *
from kerasish.ops.ordering import *
from kerasish.ops.products import *
from kerasish.ops.reductions import *
from kerasish.ops.scattering import *
from kerasish.ops.shaping import *
from kerasish.ops.stacks import *

_old_paths.serve_old_names(__name__)
