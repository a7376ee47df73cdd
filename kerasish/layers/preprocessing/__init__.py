"""Preprocessing layers. Each loads when it is first used."""

from typing import TYPE_CHECKING

from kerasish.base import lazy

if TYPE_CHECKING:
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
    "discretization": "Discretization",
    "distortions": "RandomElasticTransform RandomPerspective RandomShear",
    "encoding": "CategoryEncoding",
    "filters": "RandomErasing RandomGaussianBlur RandomSharpness",
    "hashing": "HashedCrossing Hashing",
    "histograms": "AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization",
    "images": "CenterCrop MaxNumBoundingBoxes Resizing",
    "lookup": "IntegerLookup StringLookup",
    "mixing": "CutMix MixUp Mosaic",
    "pipeline": "Pipeline",
    "recipes": "AugMix RandAugment RandomColorJitter",
    "scaling": "Normalization Rescaling",
    "text_vectorization": "TextVectorization",
}
lazy.offer(__name__, LAZY)
