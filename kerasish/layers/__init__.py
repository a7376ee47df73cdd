"""Layers."""

from kerasish.base import old_paths as _old_paths
from kerasish.layers.activation import *
from kerasish.layers.attention import *
from kerasish.layers.batch_normalization import *
from kerasish.layers.conv_transpose import *
from kerasish.layers.convolution import *
from kerasish.layers.core import *
from kerasish.layers.depthwise_conv import *
from kerasish.layers.einsum_dense import *
from kerasish.layers.embedding import *
from kerasish.layers.global_pooling import *
from kerasish.layers.input import Input, InputLayer
from kerasish.layers.input_spec import InputSpec
from kerasish.layers.layer import Layer, deserialize, serialize
from kerasish.layers.masking import *
from kerasish.layers.merging import *
from kerasish.layers.normalization import *
from kerasish.layers.pooling import *
from kerasish.layers.preprocessing import *
from kerasish.layers.recurrent import *
from kerasish.layers.recurrent import GRU, LSTM
from kerasish.layers.regularization import *
from kerasish.layers.reshaping import *
from kerasish.layers.spatial_resizing import *
from kerasish.layers.torch_wrapper import *
from kerasish.layers.wrappers import *

# Keras 2's names.
AbstractRNNCell, CuDNNGRU, CuDNNLSTM = Layer, GRU, LSTM

_old_paths.serve_old_names(__name__)
