"""ResNet (He and others, 2016)."""

from typing import Any

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channel_axis,
    channels_of,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.graph.symbol import KerasTensor

__all__ = [
    "ResNet50", "ResNet101", "ResNet152", "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, "caffe")
WIDTHS = 64, 128, 256, 512
DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}  # The blocks of each stage.


def normalize(x: KerasTensor, prefix: str, relu: bool = True) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(3), epsilon=1.001e-5, name=f"{prefix}bn")(x)
    return layers.Activation("relu", name=f"{prefix}relu")(x) if relu else x


def convolve(
    x: KerasTensor, name: str, *arguments: Any, relu: bool = True, **options: Any
) -> KerasTensor:
    x = layers.Conv2D(*arguments, name=f"{name}_conv", **options)(x)
    return normalize(x, f"{name}_", relu)


def stem(frame: Frame, normalized: bool) -> KerasTensor:
    x = layers.ZeroPadding2D(3, name="conv1_pad")(frame.begin(224))
    x = layers.Conv2D(64, 7, strides=2, name="conv1_conv")(x)
    x = layers.ZeroPadding2D(1, name="pool1_pad")(normalize(x, "conv1_") if normalized else x)
    return layers.MaxPooling2D(3, 2, name="pool1_pool")(x)


def _block(x: KerasTensor, name: str, filters: int, stride: int) -> KerasTensor:
    shortcut = x
    if channels_of(x) != 4 * filters:
        shortcut = convolve(x, f"{name}_0", 4 * filters, 1, strides=stride, relu=False)
    x = convolve(x, f"{name}_1", filters, 1, strides=stride)
    x = convolve(x, f"{name}_2", filters, 3, 1, "same")
    x = convolve(x, f"{name}_3", 4 * filters, 1, relu=False)
    x = layers.Add(name=f"{name}_add")([shortcut, x])
    return layers.Activation("relu", name=f"{name}_out")(x)


def _build(frame: Frame, depth: int) -> KerasTensor:
    x = stem(frame, normalized=True)
    for stage, (filters, blocks) in enumerate(zip(WIDTHS, DEPTHS[depth], strict=True), 2):
        for block in range(1, blocks + 1):
            stride = 2 if block == 1 and stage > 2 else 1
            x = _block(x, f"conv{stage}_block{block}", filters, stride)
    return frame.end(x, named=True)


ResNet50, ResNet101, ResNet152 = (
    application(f"ResNet{n}", f"resnet{n}", "Residual blocks, for 224 by 224.", _build, n)
    for n in DEPTHS
)
