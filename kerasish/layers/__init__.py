"""Layers."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.base import not_offered as _not_offered
from kerasish.base import old_paths as _old_paths
from kerasish.layers import preprocessing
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
from kerasish.layers.layer import family as _family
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

if _typing.TYPE_CHECKING:
    from kerasish.layers.preprocessing.audio import MelSpectrogram, STFTSpectrogram
    from kerasish.layers.preprocessing.augmentation import (
        RandomBrightness,
        RandomContrast,
        RandomCrop,
        RandomFlip,
        RandomRotation,
        RandomTranslation,
        RandomZoom,
    )
    from kerasish.layers.preprocessing.colors import (
        RandomColorDegeneration,
        RandomGrayscale,
        RandomHue,
        RandomInvert,
        RandomPosterization,
        RandomSaturation,
        Solarization,
    )
    from kerasish.layers.preprocessing.distortions import (
        RandomElasticTransform,
        RandomPerspective,
        RandomShear,
    )
    from kerasish.layers.preprocessing.filters import (
        RandomErasing,
        RandomGaussianBlur,
        RandomSharpness,
    )
    from kerasish.layers.preprocessing.histograms import (
        AutoContrast,
        ContrastLimitedAdaptiveHistogramEqualization,
        Equalization,
    )
    from kerasish.layers.preprocessing.images import CenterCrop, MaxNumBoundingBoxes, Resizing
    from kerasish.layers.preprocessing.mixing import CutMix, MixUp, Mosaic
    from kerasish.layers.preprocessing.recipes import AugMix, RandAugment, RandomColorJitter
    from kerasish.layers.reversible_embedding import ReversibleEmbedding
    from kerasish.layers.rotary_embedding import RotaryEmbedding
    from kerasish.saved_model import TFSMLayer


JaxLayer = _family.register(_not_offered.refusal("JaxLayer", "JAX"))
FlaxLayer = _family.register(_not_offered.refusal("FlaxLayer", "Flax"))
TernaryDense = _family.register(
    _not_offered.refusal("TernaryDense", _not_offered.QUANTIZED_FORMATS)
)

# Keras 2's names.
AbstractRNNCell, CuDNNGRU, CuDNNLSTM = Layer, GRU, LSTM

_HOMES = {
    "preprocessing": " ".join(preprocessing.LAZY.values()),
    "reversible_embedding": "ReversibleEmbedding",
    "rotary_embedding": "RotaryEmbedding",
    ".saved_model": "TFSMLayer",
}
_LATE = " ".join(_HOMES.values()).split()
__all__ = [name for name, x in vars().items() if name[0] != "_" and callable(x)] + _LATE

_old_paths.serve_old_names(__name__)
_lazy.offer(__name__, _HOMES)
_family.members = _lazy.Members(_family.members, __name__, _LATE)
