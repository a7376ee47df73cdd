"""MobileNetV2 (Sandler and others, 2018)."""

import itertools
from typing import Any

from kerasish import layers
from kerasish.applications import imagenet_utils
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    pad_for_halving,
    sides,
)
from kerasish.applications.imagenet_utils import decode_predictions
from kerasish.base import checks
from kerasish.base.errors import warn
from kerasish.base.types import Activation, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["MobileNetV2", "decode_predictions", "preprocess_input"]

# Filters, blocks and stride.
_STAGES = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
_PUBLISHED_SIZES = 96, 128, 160, 192, 224
_PUBLISHED_ALPHAS = 0.35, 0.5, 0.75, 1.0, 1.3, 1.4


def _rounded(filters: float) -> int:
    """The nearest multiple of 8 that is no more than a tenth less."""
    nearest = max(int(filters + 4) // 8 * 8, 8)
    return nearest + 8 if nearest < 0.9 * filters else nearest


def _normalize(x: KerasTensor, name: str, relu_name: str | None = None) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(), momentum=0.999, name=name)(x)
    return layers.ReLU(6.0, name=relu_name)(x) if relu_name else x


def _block(inputs: KerasTensor, index: int, filters: int, stride: int) -> KerasTensor:
    name = f"block_{index}" if index else "expanded_conv"
    x, channels = inputs, inputs.shape[channel_axis()] or 0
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


def _published_size(shape: Shape) -> int:
    """Of the weights that Keras picks for images of this shape."""
    height, width = (None, None) if shape is None else sides(shape)
    return height if height == width and height in _PUBLISHED_SIZES else 224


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
    """Seventeen inverted residual blocks. `VGG16` describes the other arguments.

    Args:
        input_shape: Weights are published for squares of 96, 128, 160, 192 and 224 pixels.
        alpha: Multiplies each layer's width. Published: 0.35, 0.5, 0.75, 1.0, 1.3 and 1.4.
    """
    frame = Frame(
        "MobileNetV2", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    if not checks.number("MobileNetV2", "alpha", alpha):
        raise checks.refuse("MobileNetV2", "alpha", alpha, "a positive number")
    if frame.is_imagenet and alpha not in _PUBLISHED_ALPHAS:
        expected = f"one of {_PUBLISHED_ALPHAS} for weights='imagenet'"
        raise checks.refuse("MobileNetV2", "alpha", alpha, expected)
    given = frame.input_shape or getattr(input_tensor, "shape", None)
    x = frame.begin(size=_published_size(given), least=32)
    size = _published_size(frame.input_shape)
    if frame.is_imagenet and sides(x.shape) not in ((size, size), (None, None)):
        warn(
            f"MobileNetV2 loads the weights trained at {size} by {size} pixels, for images of "
            f"{sides(x.shape)}. An input_shape that is a square of {_PUBLISHED_SIZES} gets its own."
        )

    x = layers.Conv2D(_rounded(32 * alpha), 3, 2, "same", use_bias=False, name="Conv1")(x)
    x = _normalize(x, "bn_Conv1", "Conv1_relu")
    indices = itertools.count()
    for filters, blocks, stride in _STAGES:
        for block in range(blocks):
            x = _block(x, next(indices), _rounded(int(filters * alpha)), 1 if block else stride)
    x = layers.Conv2D(_rounded(1280 * max(alpha, 1)), 1, use_bias=False, name="Conv_1")(x)
    x = _normalize(x, "Conv_1_bn", "out_relu")
    x = frame.classify(layers.GlobalAveragePooling2D()(x)) if include_top else frame.pool(x)
    if name is None:
        name = (
            f"mobilenetv2_{alpha:.2f}_{size if frame.is_imagenet else sides(frame.input_shape)[0]}"
        )
    stem = f"mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{float(alpha)}_{size}"
    return frame.finish(x, name, stem, topless="_no_top")


def preprocess_input(x: Any, data_format: str | None = None) -> Tensor:
    """Scales values from 0 to 255 to between -1 and 1."""
    return imagenet_utils.preprocess_input(x, data_format, "tf")
