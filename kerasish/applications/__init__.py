"""Image classifiers with Keras's layers, names and published weights."""

from kerasish.applications import (
    efficientnet,
    imagenet_utils,
    mobilenet_v2,
    resnet,
    resnet50,
    vgg16,
    xception,
)
from kerasish.applications.efficientnet import EfficientNetB0
from kerasish.applications.mobilenet_v2 import MobileNetV2
from kerasish.applications.resnet import ResNet50
from kerasish.applications.vgg16 import VGG16
from kerasish.applications.xception import Xception

__all__ = [
    "VGG16",
    "EfficientNetB0",
    "MobileNetV2",
    "ResNet50",
    "Xception",
    "efficientnet",
    "imagenet_utils",
    "mobilenet_v2",
    "resnet",
    "resnet50",
    "vgg16",
    "xception",
]  # fmt: skip
