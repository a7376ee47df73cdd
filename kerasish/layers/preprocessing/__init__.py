"""Preprocessing layers. Those for images and sound load when they are first used."""

from kerasish.base import lazy
from kerasish.layers.preprocessing.discretization import Discretization
from kerasish.layers.preprocessing.encoding import CategoryEncoding
from kerasish.layers.preprocessing.hashing import HashedCrossing, Hashing
from kerasish.layers.preprocessing.lookup import IntegerLookup, StringLookup
from kerasish.layers.preprocessing.pipeline import Pipeline
from kerasish.layers.preprocessing.scaling import Normalization, Rescaling
from kerasish.layers.preprocessing.text_vectorization import TextVectorization

__all__ = [
    "CategoryEncoding", "Discretization", "HashedCrossing", "Hashing", "IntegerLookup",
    "Normalization", "Pipeline", "Rescaling", "StringLookup", "TextVectorization",
]  # fmt: skip

LAZY = {
    "audio": "MelSpectrogram STFTSpectrogram",
    "augmentation": "RandomBrightness RandomContrast RandomCrop RandomFlip RandomRotation "
    "RandomTranslation RandomZoom",
    "colors": "RandomColorDegeneration RandomGrayscale RandomHue RandomInvert "
    "RandomPosterization RandomSaturation Solarization",
    "distortions": "RandomElasticTransform RandomPerspective RandomShear",
    "filters": "RandomErasing RandomGaussianBlur RandomSharpness",
    "histograms": "AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization",
    "images": "CenterCrop MaxNumBoundingBoxes Resizing",
    "mixing": "CutMix MixUp Mosaic",
    "recipes": "AugMix RandAugment RandomColorJitter",
}
lazy.offer(__name__, LAZY)
