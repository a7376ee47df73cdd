"""VGG16 (Simonyan and Zisserman, 2015)."""

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    Weights,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.base import checks
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "caffe")


def vgg(frame: Frame, depth: int) -> KerasTensor:
    """With `depth` convolutions in each of the last three blocks."""
    x = frame.begin(224)
    if frame.include_top:
        frame.require_fixed_size(x, "the top flattens its input")
    for block, filters in enumerate((64, 128, 256, 512, 512), 1):
        for i in range(1, (depth if block > 2 else 2) + 1):
            label = f"block{block}_conv{i}"
            x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=label)(x)
        x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
    if not frame.include_top:
        return frame.pool(x)
    x = layers.Dense(4096, "relu", name="fc1")(layers.Flatten(name="flatten")(x))
    return frame.classify(layers.Dense(4096, "relu", name="fc2")(x))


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
        name: The model's name.
    """
    frame = Frame(
        "VGG16", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    return frame.finish(vgg(frame, 3), name, "vgg16")
