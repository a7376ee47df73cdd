"""MobileNetV3 (Howard and others, 2019)."""

from typing import Protocol

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    channels_of,
    pad_for_halving,
    public,
    rounded,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = [
    "MobileNetV3Large", "MobileNetV3Small", "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, None)
# Expansion, filters, kernel size, stride, and "s" for squeeze-and-excite and "h" for hard swish.
_SMALL = (
    (1, 16, 3, 2, "s"), (4.5, 24, 3, 2, ""), (88 / 24, 24, 3, 1, ""), (4, 40, 5, 2, "sh"),
    *[(6, 40, 5, 1, "sh")] * 2, *[(3, 48, 5, 1, "sh")] * 2, (6, 96, 5, 2, "sh"),
    *[(6, 96, 5, 1, "sh")] * 2,
)  # fmt: skip
_LARGE = (
    (1, 16, 3, 1, ""), (4, 24, 3, 2, ""), (3, 24, 3, 1, ""), (3, 40, 5, 2, "s"),
    *[(3, 40, 5, 1, "s")] * 2, (6, 80, 3, 2, "h"), (2.5, 80, 3, 1, "h"),
    *[(2.3, 80, 3, 1, "h")] * 2, *[(6, 112, 3, 1, "sh")] * 2, (6, 160, 5, 2, "sh"),
    *[(6, 160, 5, 1, "sh")] * 2,
)  # fmt: skip


def _activate(x: KerasTensor, traits: str) -> KerasTensor:
    return layers.Activation("hard_silu")(x) if "h" in traits else layers.ReLU()(x)


def _normalize(x: KerasTensor, name: str) -> KerasTensor:
    return layers.BatchNormalization(channel_axis(), momentum=0.999, name=f"{name}_bn")(x)


def _convolve(x: KerasTensor, name: str, filters: int, size: int, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False, name=name)(x)
    return _normalize(x, name)


def _pointwise(x: KerasTensor, name: str, filters: int) -> KerasTensor:
    return layers.Conv2D(filters, 1, padding="same", name=name)(x)


def _squeeze_and_excite(x: KerasTensor, name: str, filters: int) -> KerasTensor:
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_avg_pool")(x)
    gate = layers.ReLU(name=f"{name}_relu")(_pointwise(gate, f"{name}_conv", rounded(filters / 4)))
    gate = layers.ReLU(6.0)(_pointwise(gate, f"{name}_conv_1", filters) + 3.0) * (1 / 6)
    return layers.Multiply(name=f"{name}_mul")([x, gate])


def _block(
    inputs: KerasTensor, index: int, ratio: float, filters: int, size: int, stride: int, traits: str
) -> KerasTensor:
    name = f"expanded_conv_{index}" if index else "expanded_conv"
    x, wide = inputs, rounded(channels_of(inputs) * ratio)
    if index:
        x = _activate(_convolve(x, f"{name}_expand", wide, 1), traits)
    if stride == 2:
        x = pad_for_halving(x, size, f"{name}_depthwise_pad")
    padding = "valid" if stride == 2 else "same"
    x = layers.DepthwiseConv2D(size, stride, padding, use_bias=False, name=f"{name}_depthwise")(x)
    x = _activate(_normalize(x, f"{name}_depthwise"), traits)
    if "s" in traits:
        x = _squeeze_and_excite(x, f"{name}_squeeze_excite", wide)
    x = _convolve(x, f"{name}_project", filters, 1)
    keeps_shape = stride == 1 and channels_of(inputs) == filters
    return layers.Add(name=f"{name}_add")([inputs, x]) if keeps_shape else x


class _Variant(Protocol):
    def __call__(
        self,
        input_shape: Shape = None,
        alpha: float = 1.0,
        minimalistic: bool = False,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        classes: int = 1000,
        pooling: str | None = None,
        dropout_rate: float = 0.2,
        classifier_activation: Activation = "softmax",
        include_preprocessing: bool = True,
        name: str = ...,
    ) -> Model: ...


def _variant(level: str, blocks: tuple, top_width: int) -> _Variant:
    owner = f"MobileNetV3{level}"

    def make(
        input_shape: Shape = None,
        alpha: float = 1.0,
        minimalistic: bool = False,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        classes: int = 1000,
        pooling: str | None = None,
        dropout_rate: float = 0.2,
        classifier_activation: Activation = "softmax",
        include_preprocessing: bool = True,
        name: str = owner,
    ) -> Model:
        frame = Frame(
            owner, include_top, weights, input_tensor, input_shape, pooling, classes,
            classifier_activation,
        )  # fmt: skip
        frame.check_alpha(alpha, (1.0,) if minimalistic else (0.75, 1.0))
        x, outer = frame.begin(size=None), "" if minimalistic else "h"
        x = layers.Rescaling(1 / 127.5, -1.0)(x) if include_preprocessing else x
        x = _activate(_convolve(x, "conv", 16, 3, 2), outer)
        for index, (ratio, filters, size, stride, traits) in enumerate(blocks):
            size, traits = (3, "") if minimalistic else (size, traits)
            x = _block(x, index, ratio, rounded(filters * alpha), size, stride, traits)
        x = _activate(_convolve(x, "conv_1", rounded(6 * channels_of(x)), 1), outer)
        if include_top:
            x = layers.GlobalAveragePooling2D(keepdims=True)(x)
            x = _activate(_pointwise(x, "conv_2", rounded(top_width * max(alpha, 1))), outer)
            x = layers.Dropout(dropout_rate)(x) if dropout_rate else x
            x = layers.Flatten()(_pointwise(x, "logits", classes))
            x = layers.Activation(classifier_activation, name="predictions")(x)
        else:
            x = frame.pool(x, named=True)
        kind = level.lower() + ("_minimalistic" if minimalistic else "")
        return frame.finish(x, name, f"mobilenet_v3_{kind}_224_{float(alpha)}_float")

    doc = "For any size, from 0 to 255 unless `include_preprocessing` is False."
    return public(make, owner, __name__, doc)


MobileNetV3Small = _variant("Small", _SMALL, 1024)
MobileNetV3Large = _variant("Large", _LARGE, 1280)
