"""EfficientNetB0 (Tan and Le, 2019)."""

import math
from typing import Any

from kerasish import initializers, layers
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    image_shape,
    pad_for_halving,
)
from kerasish.applications.imagenet_utils import decode_predictions
from kerasish.base import checks
from kerasish.base.types import Activation, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["EfficientNetB0", "decode_predictions", "preprocess_input"]

# Filters, blocks, kernel size and stride.
_STAGES = (
    (16, 1, 3, 1), (24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1), (192, 4, 5, 2),
    (320, 1, 3, 1),
)  # fmt: skip
_BLOCKS = [
    (f"block{stage}{chr(ord('a') + block)}", filters, kernel_size, 1 if block else stride)
    for stage, (filters, blocks, kernel_size, stride) in enumerate(_STAGES, 1)
    for block in range(blocks)
]
_DROP_RATE = 0.2


def _initializer() -> initializers.Initializer:
    return initializers.VarianceScaling(2.0, "fan_out")


def _pointwise(x: KerasTensor, name: str, filters: int, **options: Any) -> KerasTensor:
    options |= {"padding": "same", "kernel_initializer": _initializer()}
    return layers.Conv2D(filters, 1, name=name, **options)(x)


def _normalize(x: KerasTensor, name: str, swish: bool = True) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(3), name=f"{name}_bn")(x)
    return layers.Activation("silu", name=f"{name}_activation")(x) if swish else x


def _squeeze_and_excite(x: KerasTensor, name: str, narrow: int) -> KerasTensor:
    channels = x.shape[channel_axis()] or 0
    gate = layers.GlobalAveragePooling2D(name=f"{name}_squeeze")(x)
    gate = layers.Reshape(image_shape(1, 1, channels), name=f"{name}_reshape")(gate)
    gate = _pointwise(gate, f"{name}_reduce", narrow, activation="silu")
    gate = _pointwise(gate, f"{name}_expand", channels, activation="sigmoid")
    return layers.Multiply(name=f"{name}_excite")([x, gate])


def _block(inputs: KerasTensor, index: int) -> KerasTensor:
    name, filters, kernel_size, stride = _BLOCKS[index]
    x, channels = inputs, inputs.shape[channel_axis()] or 0
    if index:
        x = _pointwise(x, f"{name}_expand_conv", 6 * channels, use_bias=False)
        x = _normalize(x, f"{name}_expand")
    if stride == 2:
        x = pad_for_halving(x, kernel_size, f"{name}_dwconv_pad")
    x = layers.DepthwiseConv2D(
        kernel_size,
        stride,
        "valid" if stride == 2 else "same",
        use_bias=False,
        depthwise_initializer=_initializer(),
        name=f"{name}_dwconv",
    )(x)
    x = _squeeze_and_excite(_normalize(x, name), f"{name}_se", channels // 4)
    x = _pointwise(x, f"{name}_project_conv", filters, use_bias=False)
    x = _normalize(x, f"{name}_project", swish=False)
    if stride == 2 or channels != filters:
        return x
    rate = _DROP_RATE * index / len(_BLOCKS)
    x = layers.Dropout(rate, noise_shape=(None, 1, 1, 1), name=f"{name}_drop")(x)
    return layers.Add(name=f"{name}_add")([x, inputs])


@checks.known_keywords
def EfficientNetB0(
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    input_shape: Shape = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str = "efficientnetb0",
) -> Model:
    """For images of 224 by 224 with values from 0 to 255. `VGG16` describes the arguments."""
    frame = Frame(
        "EfficientNetB0", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    x = layers.Rescaling(1 / 255)(frame.begin(size=224, least=32))
    x = layers.Normalization(channel_axis(3))(x)
    if frame.is_imagenet:
        # The published file has ImageNet's deviations where Normalization expects variances.
        x = layers.Rescaling([1 / math.sqrt(deviation) for deviation in (0.229, 0.224, 0.225)])(x)
    x = pad_for_halving(x, 3, "stem_conv_pad")
    stem = layers.Conv2D(
        32, 3, 2, use_bias=False, kernel_initializer=_initializer(), name="stem_conv"
    )
    x = _normalize(stem(x), "stem")
    for index in range(len(_BLOCKS)):
        x = _block(x, index)
    x = _normalize(_pointwise(x, "top_conv", 1280, use_bias=False), "top")
    if include_top:
        x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
        x = layers.Dropout(_DROP_RATE, name="top_dropout")(x)
        initializer = initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
        x = frame.classify(x, kernel_initializer=initializer)
    else:
        x = frame.pool(x, named=True)
    return frame.finish(x, name, "efficientnetb0")


def preprocess_input(x: Any, data_format: str | None = None) -> Tensor:
    """Gives `x` back: the model scales its own input."""
    return x
