"""DenseNet (Huang and others, 2017)."""

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channel_axis,
    channels_of,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.applications.resnet import convolve, normalize
from kerasish.graph.symbol import KerasTensor

__all__ = [
    "DenseNet121", "DenseNet169", "DenseNet201", "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, "torch")
_DEPTHS = {121: (6, 12, 24, 16), 169: (6, 12, 32, 32), 201: (6, 12, 48, 32)}


def _block(inputs: KerasTensor, name: str) -> KerasTensor:
    x = convolve(normalize(inputs, f"{name}_0_"), f"{name}_1", 128, 1, use_bias=False)
    x = layers.Conv2D(32, 3, padding="same", use_bias=False, name=f"{name}_2_conv")(x)
    return layers.Concatenate(channel_axis(3), name=f"{name}_concat")([inputs, x])


def _halve(x: KerasTensor, name: str) -> KerasTensor:
    x = normalize(x, f"{name}_")
    x = layers.Conv2D(channels_of(x) // 2, 1, use_bias=False, name=f"{name}_conv")(x)
    return layers.AveragePooling2D(2, name=f"{name}_pool")(x)


def _build(frame: Frame, depth: int) -> KerasTensor:
    x = convolve(layers.ZeroPadding2D(3)(frame.begin(224)), "conv1", 64, 7, 2, use_bias=False)
    x = layers.MaxPooling2D(3, 2, name="pool1")(layers.ZeroPadding2D(1)(x))
    for stage, blocks in enumerate(_DEPTHS[depth], 2):
        for block in range(1, blocks + 1):
            x = _block(x, f"conv{stage}_block{block}")
        x = _halve(x, f"pool{stage}") if stage < 5 else normalize(x, "")
    return frame.end(x, named=True)


DenseNet121, DenseNet169, DenseNet201 = (
    application(f"DenseNet{n}", f"densenet{n}", "Concatenating blocks, for 224 by 224.", _build, n)
    for n in _DEPTHS
)
