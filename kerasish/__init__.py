"""A Keras-like model library over PyTorch. torch and h5py are imported when first needed."""

from kerasish import (
    activations,
    backend,
    callbacks,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    random,
    regularizers,
    tracking,
    utils,
)
from kerasish.backend import device
from kerasish.base.errors import NonFiniteError
from kerasish.graph.symbol import KerasTensor
from kerasish.initializers import Initializer
from kerasish.layers import Input, InputSpec, Layer
from kerasish.losses import Loss
from kerasish.metrics import Metric
from kerasish.models import Model, Network, Sequential
from kerasish.ops.tape import GradientTape
from kerasish.optimizers import Optimizer
from kerasish.regularizers import Regularizer
from kerasish.tracking import Variable
from kerasish.version import __version__
