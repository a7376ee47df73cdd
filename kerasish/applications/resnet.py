"""ResNet50 (He and others, 2016)."""

from typing import Any

from kerasish import layers
from kerasish.applications import imagenet_utils
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
)
from kerasish.applications.imagenet_utils import decode_predictions
from kerasish.base import checks
from kerasish.base.types import Activation, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["ResNet50", "decode_predictions", "preprocess_input"]

_STAGES = (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)  # Filters, blocks and stride.


def _convolve(x: KerasTensor, name: str, *arguments: Any, relu: bool = True) -> KerasTensor:
    x = layers.Conv2D(*arguments, name=f"{name}_conv")(x)
    x = layers.BatchNormalization(channel_axis(3), epsilon=1.001e-5, name=f"{name}_bn")(x)
    return layers.Activation("relu", name=f"{name}_relu")(x) if relu else x


def _block(x: KerasTensor, name: str, filters: int, stride: int) -> KerasTensor:
    shortcut = x
    if x.shape[channel_axis()] != 4 * filters:
        shortcut = _convolve(x, f"{name}_0", 4 * filters, 1, stride, relu=False)
    x = _convolve(x, f"{name}_1", filters, 1, stride)
    x = _convolve(x, f"{name}_2", filters, 3, 1, "same")
    x = _convolve(x, f"{name}_3", 4 * filters, 1, relu=False)
    x = layers.Add(name=f"{name}_add")([shortcut, x])
    return layers.Activation("relu", name=f"{name}_out")(x)


@checks.known_keywords
def ResNet50(
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str = "resnet50",
) -> Model:
    """Sixteen residual blocks, for images of 224 by 224. `VGG16` describes the arguments."""
    frame = Frame(
        "ResNet50", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    x = layers.ZeroPadding2D(3, name="conv1_pad")(frame.begin(size=224, least=32))
    x = _convolve(x, "conv1", 64, 7, 2)
    x = layers.ZeroPadding2D(1, name="pool1_pad")(x)
    x = layers.MaxPooling2D(3, 2, name="pool1_pool")(x)
    for stage, (filters, blocks, stride) in enumerate(_STAGES, 2):
        for block in range(1, blocks + 1):
            x = _block(x, f"conv{stage}_block{block}", filters, stride if block == 1 else 1)
    if include_top:
        x = frame.classify(layers.GlobalAveragePooling2D(name="avg_pool")(x))
    else:
        x = frame.pool(x, named=True)
    return frame.finish(x, name, "resnet50_weights_tf_dim_ordering_tf_kernels")


def preprocess_input(x: Any, data_format: str | None = None) -> Tensor:
    """Turns RGB from 0 to 255 into BGR, less ImageNet's mean."""
    return imagenet_utils.preprocess_input(x, data_format, "caffe")
