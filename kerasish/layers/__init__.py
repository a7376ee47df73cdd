"""Layers."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.base import not_offered as _not_offered
from kerasish.base import old_paths as _old_paths
from kerasish.layers import preprocessing
from kerasish.layers.activation import *
from kerasish.layers.batch_normalization import *
from kerasish.layers.convolution import *
from kerasish.layers.core import *
from kerasish.layers.depthwise_conv import *
from kerasish.layers.embedding import *
from kerasish.layers.global_pooling import *
from kerasish.layers.input import Input as Input
from kerasish.layers.input import InputLayer as InputLayer
from kerasish.layers.input_spec import InputSpec as InputSpec
from kerasish.layers.layer import Layer as Layer
from kerasish.layers.layer import deserialize as deserialize
from kerasish.layers.layer import family as _family
from kerasish.layers.layer import serialize as serialize
from kerasish.layers.masking import *
from kerasish.layers.normalization import *
from kerasish.layers.pooling import *
from kerasish.layers.regularization import *
from kerasish.layers.reshaping import *
from kerasish.layers.torch_wrapper import *

if _typing.TYPE_CHECKING:
    from kerasish.layers.attention import *
    from kerasish.layers.conv_transpose import *
    from kerasish.layers.core import Activation as Activation  # Else jedi finds a type alias.
    from kerasish.layers.einsum_dense import *
    from kerasish.layers.merging import *
    from kerasish.layers.preprocessing import *
    from kerasish.layers.preprocessing.audio import MelSpectrogram as MelSpectrogram
    from kerasish.layers.preprocessing.audio import STFTSpectrogram as STFTSpectrogram
    from kerasish.layers.preprocessing.augmentation import RandomBrightness as RandomBrightness
    from kerasish.layers.preprocessing.augmentation import RandomContrast as RandomContrast
    from kerasish.layers.preprocessing.augmentation import RandomCrop as RandomCrop
    from kerasish.layers.preprocessing.augmentation import RandomFlip as RandomFlip
    from kerasish.layers.preprocessing.augmentation import RandomRotation as RandomRotation
    from kerasish.layers.preprocessing.augmentation import RandomTranslation as RandomTranslation
    from kerasish.layers.preprocessing.augmentation import RandomZoom as RandomZoom
    from kerasish.layers.preprocessing.colors import (
        RandomColorDegeneration as RandomColorDegeneration,
    )
    from kerasish.layers.preprocessing.colors import RandomGrayscale as RandomGrayscale
    from kerasish.layers.preprocessing.colors import RandomHue as RandomHue
    from kerasish.layers.preprocessing.colors import RandomInvert as RandomInvert
    from kerasish.layers.preprocessing.colors import RandomPosterization as RandomPosterization
    from kerasish.layers.preprocessing.colors import RandomSaturation as RandomSaturation
    from kerasish.layers.preprocessing.colors import Solarization as Solarization
    from kerasish.layers.preprocessing.distortions import (
        RandomElasticTransform as RandomElasticTransform,
    )
    from kerasish.layers.preprocessing.distortions import RandomPerspective as RandomPerspective
    from kerasish.layers.preprocessing.distortions import RandomShear as RandomShear
    from kerasish.layers.preprocessing.filters import RandomErasing as RandomErasing
    from kerasish.layers.preprocessing.filters import RandomGaussianBlur as RandomGaussianBlur
    from kerasish.layers.preprocessing.filters import RandomSharpness as RandomSharpness
    from kerasish.layers.preprocessing.histograms import AutoContrast as AutoContrast
    from kerasish.layers.preprocessing.histograms import (
        ContrastLimitedAdaptiveHistogramEqualization as ContrastLimitedAdaptiveHistogramEqualization,  # noqa: E501
    )
    from kerasish.layers.preprocessing.histograms import Equalization as Equalization
    from kerasish.layers.preprocessing.images import CenterCrop as CenterCrop
    from kerasish.layers.preprocessing.images import MaxNumBoundingBoxes as MaxNumBoundingBoxes
    from kerasish.layers.preprocessing.images import Resizing as Resizing
    from kerasish.layers.preprocessing.mixing import CutMix as CutMix
    from kerasish.layers.preprocessing.mixing import MixUp as MixUp
    from kerasish.layers.preprocessing.mixing import Mosaic as Mosaic
    from kerasish.layers.preprocessing.recipes import AugMix as AugMix
    from kerasish.layers.preprocessing.recipes import RandAugment as RandAugment
    from kerasish.layers.preprocessing.recipes import RandomColorJitter as RandomColorJitter
    from kerasish.layers.recurrent import *
    from kerasish.layers.recurrent import GRU as GRU
    from kerasish.layers.recurrent import LSTM as LSTM
    from kerasish.layers.reversible_embedding import ReversibleEmbedding as ReversibleEmbedding
    from kerasish.layers.rotary_embedding import RotaryEmbedding as RotaryEmbedding
    from kerasish.layers.spatial_resizing import *
    from kerasish.layers.wrappers import *
    from kerasish.saved_model import TFSMLayer as TFSMLayer


JaxLayer = _family.register(_not_offered.refusal("JaxLayer", "JAX"))
FlaxLayer = _family.register(_not_offered.refusal("FlaxLayer", "Flax"))
TernaryDense = _family.register(
    _not_offered.refusal("TernaryDense", _not_offered.QUANTIZED_FORMATS)
)

AbstractRNNCell = Layer  # Keras 2's name.

_HOMES = {
    "attention": "AdditiveAttention Attention GroupQueryAttention GroupedQueryAttention "
    "MultiHeadAttention",
    "conv_transpose": "Conv1DTranspose Conv2DTranspose Conv3DTranspose Convolution1DTranspose "
    "Convolution2DTranspose Convolution3DTranspose Deconv2D Deconvolution2D",
    "einsum_dense": "EinsumDense",
    "merging": "Add Average Concatenate Dot Maximum Minimum Multiply Subtract add average "
    "concatenate dot maximum minimum multiply subtract",
    "preprocessing": " ".join(preprocessing.LAZY.values()),
    "recurrent": "GRU LSTM RNN Bidirectional ConvLSTM1D ConvLSTM2D ConvLSTM3D CuDNNGRU CuDNNLSTM "
    "GRUCell LSTMCell SimpleRNN SimpleRNNCell StackedRNNCells",
    "reversible_embedding": "ReversibleEmbedding",
    "rotary_embedding": "RotaryEmbedding",
    "spatial_resizing": "Cropping1D Cropping2D Cropping3D UpSampling1D UpSampling2D UpSampling3D "
    "ZeroPadding1D ZeroPadding2D ZeroPadding3D",
    "wrappers": "SpectralNormalization TimeDistributed Wrapper",
    ".saved_model": "TFSMLayer",
}
_LATE = " ".join(_HOMES.values()).split()
if not _typing.TYPE_CHECKING:  # They cannot compute it, and go by the stars and each `as` above.
    __all__ = [name for name, x in vars().items() if name[0] != "_" and callable(x)] + _LATE

_old_paths.serve_old_names(__name__)
_lazy.offer(__name__, _HOMES)
_ALIASES = "Convolution", "CuDNN", "Deconv"
_CLASSES = [name for name in _LATE if name[0].isupper() and not name.startswith(_ALIASES)]
_family.members = _lazy.Members(_family.members, __name__, _CLASSES)
