"""Xception (Chollet, 2017)."""

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channel_axis,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.graph.symbol import KerasTensor

__all__ = ["Xception", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")


def _normalize(x: KerasTensor, name: str | None = None) -> KerasTensor:
    return layers.BatchNormalization(channel_axis(), name=name)(x)


def _relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.Activation("relu", name=f"{name}_act")(x)


def _separable(x: KerasTensor, name: str, filters: int) -> KerasTensor:
    x = layers.SeparableConv2D(filters, 3, padding="same", use_bias=False, name=name)(x)
    return _normalize(x, f"{name}_bn")


def _block(x: KerasTensor, block: int, widths: tuple[int, ...], halve: bool) -> KerasTensor:
    shortcut = x
    if halve:
        shortcut = _normalize(layers.Conv2D(widths[-1], 1, 2, "same", use_bias=False)(x))
    for i, filters in enumerate(widths, 1):
        name = f"block{block}_sepconv{i}"
        follows_relu = (block, i) == (2, 1)
        x = _separable(x if follows_relu else _relu(x, name), name, filters)
    if halve:
        x = layers.MaxPooling2D(3, 2, "same", name=f"block{block}_pool")(x)
    return layers.Add()([x, shortcut])


def _build(frame: Frame) -> KerasTensor:
    x = frame.begin(size=299, least=71)
    for label, filters, stride in ("block1_conv1", 32, 2), ("block1_conv2", 64, 1):
        x = layers.Conv2D(filters, 3, strides=stride, use_bias=False, name=label)(x)
        x = _relu(_normalize(x, f"{label}_bn"), label)
    for block, filters in (2, 128), (3, 256), (4, 728):
        x = _block(x, block, (filters, filters), halve=True)
    for block in range(5, 13):
        x = _block(x, block, (728, 728, 728), halve=False)
    x = _block(x, 13, (728, 1024), halve=True)
    for label, filters in ("block14_sepconv1", 1536), ("block14_sepconv2", 2048):
        x = _relu(_separable(x, label, filters), label)
    return frame.end(x)


Xception = application("Xception", "xception", "Separable convolutions, for 299 by 299.", _build)
