"""VGG19 (Simonyan and Zisserman, 2015)."""

from kerasish.applications.frame import (
    application,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.applications.vgg16 import vgg

__all__ = ["VGG19", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "caffe")
VGG19 = application("VGG19", "vgg19", "Sixteen convolutions, for images of 224 by 224.", vgg, 4)
VGG19.__module__ = __name__
