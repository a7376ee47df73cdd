"""Tensor functions. Each takes tensors, variables, arrays, lists and symbolic tensors."""

from kerasish.ops.activation import *
from kerasish.ops.attention import *
from kerasish.ops.convolution import *
from kerasish.ops.core import *
from kerasish.ops.creation import *
from kerasish.ops.elementwise import *
from kerasish.ops.indexing import *
from kerasish.ops.products import *
from kerasish.ops.reductions import *
from kerasish.ops.shaping import *
