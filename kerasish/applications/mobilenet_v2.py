"""MobileNetV2 (Sandler and others, 2018)."""

import itertools

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    channels_of,
    pad_for_halving,
    rounded,
    sides,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.base import checks
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["MobileNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")
# Filters, blocks and stride.
_STAGES = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)


def _normalize(x: KerasTensor, name: str, relu_name: str | None = None) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(), momentum=0.999, name=name)(x)
    return layers.ReLU(6.0, name=relu_name)(x) if relu_name else x


def _block(inputs: KerasTensor, index: int, filters: int, stride: int) -> KerasTensor:
    name = f"block_{index}" if index else "expanded_conv"
    x, channels = inputs, channels_of(inputs)
    if index:
        x = layers.Conv2D(6 * channels, 1, 1, "same", use_bias=False, name=f"{name}_expand")(x)
        x = _normalize(x, f"{name}_expand_BN", f"{name}_expand_relu")
    if stride == 2:
        x = pad_for_halving(x, 3, f"{name}_pad")
    padding = "valid" if stride == 2 else "same"
    x = layers.DepthwiseConv2D(3, stride, padding, use_bias=False, name=f"{name}_depthwise")(x)
    x = _normalize(x, f"{name}_depthwise_BN", f"{name}_depthwise_relu")
    x = layers.Conv2D(filters, 1, 1, "same", use_bias=False, name=f"{name}_project")(x)
    x = _normalize(x, f"{name}_project_BN")
    keeps_shape = stride == 1 and channels == filters
    return layers.Add(name=f"{name}_add")([inputs, x]) if keeps_shape else x


@checks.known_keywords
def MobileNetV2(
    input_shape: Shape = None,
    alpha: float = 1.0,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    """Seventeen inverted residual blocks.

    Args:
        input_shape: Weights are published for squares of 96, 128, 160, 192 and 224 pixels.
        alpha: Multiplies each layer's width. Published: 0.35, 0.5, 0.75, 1.0, 1.3 and 1.4.
        include_top: Whether to end in a classifier. Without one, the model gives features.
        weights: "imagenet" for Keras's published file, the path of a file, or None for random ones.
        input_tensor: A symbolic tensor to build on, in place of a new `Input`.
        pooling: Without the top: "avg" or "max" for a vector per image, None for a feature map.
        classes: With the top: how many outputs.
        classifier_activation: With the top: None gives logits.
        name: The model's name. By default it tells `alpha` and the images' height.
    """
    frame = Frame(
        "MobileNetV2", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    frame.check_alpha(alpha, (0.35, 0.5, 0.75, 1.0, 1.3, 1.4))
    x, size = frame.begin_at_one_of((96, 128, 160, 192, 224))
    x = layers.Conv2D(rounded(32 * alpha), 3, 2, "same", use_bias=False, name="Conv1")(x)
    x = _normalize(x, "bn_Conv1", "Conv1_relu")
    indices = itertools.count()
    for filters, blocks, stride in _STAGES:
        for block in range(blocks):
            x = _block(x, next(indices), rounded(int(filters * alpha)), 1 if block else stride)
    x = layers.Conv2D(rounded(1280 * max(alpha, 1)), 1, use_bias=False, name="Conv_1")(x)
    x = _normalize(x, "Conv_1_bn", "out_relu")
    x = frame.classify(layers.GlobalAveragePooling2D()(x)) if include_top else frame.pool(x)
    rows = size if frame.is_imagenet else sides(frame.input_shape)[0]
    variant = f"mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{float(alpha)}_{size}"
    return frame.finish(x, name or f"mobilenetv2_{alpha:.2f}_{rows}", variant)
