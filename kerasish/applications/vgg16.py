"""VGG16 (Simonyan and Zisserman, 2015)."""

from typing import Any

from kerasish import layers
from kerasish.applications import imagenet_utils
from kerasish.applications.frame import (
    Frame,
    Weights,
    sides,
)
from kerasish.applications.imagenet_utils import decode_predictions
from kerasish.base import checks
from kerasish.base.types import Activation, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]

_BLOCKS = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)  # Filters and convolutions.


@checks.known_keywords
def VGG16(
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str = "vgg16",
) -> Model:
    """Thirteen convolutions and a top of three dense layers, for images of 224 by 224.

    Args:
        include_top: Whether to end in a classifier. Without one, the model gives features.
        weights: "imagenet" for Keras's published file, the path of a file, or None for random ones.
        input_tensor: A symbolic tensor to build on, in place of a new `Input`.
        input_shape: Of one image. By default the usual size with the top, and any size without.
        pooling: Without the top: "avg" or "max" for a vector per image, None for a feature map.
        classes: With the top: how many outputs.
        classifier_activation: With the top: None gives logits.
    """
    frame = Frame(
        "VGG16", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    x = frame.begin(size=224, least=32)
    if include_top and None in sides(x.shape):
        expected = "a fixed height and width, since the top flattens its input"
        raise checks.refuse("VGG16", "input_shape", x.shape[1:], expected)
    for block, (filters, count) in enumerate(_BLOCKS, 1):
        for i in range(1, count + 1):
            label = f"block{block}_conv{i}"
            x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=label)(x)
        x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
    if include_top:
        x = layers.Flatten(name="flatten")(x)
        x = layers.Dense(4096, "relu", name="fc1")(x)
        x = frame.classify(layers.Dense(4096, "relu", name="fc2")(x))
    else:
        x = frame.pool(x)
    return frame.finish(x, name, "vgg16_weights_tf_dim_ordering_tf_kernels")


def preprocess_input(x: Any, data_format: str | None = None) -> Tensor:
    """Turns RGB from 0 to 255 into BGR, less ImageNet's mean."""
    return imagenet_utils.preprocess_input(x, data_format, "caffe")
