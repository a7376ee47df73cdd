"""ResNet with activations before its convolutions (He and others, 2016)."""

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channels_of,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.applications.resnet import DEPTHS, WIDTHS, convolve, normalize, stem
from kerasish.graph.symbol import KerasTensor

__all__ = [
    "ResNet50V2", "ResNet101V2", "ResNet152V2", "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, "tf")


def _block(inputs: KerasTensor, name: str, filters: int, stride: int) -> KerasTensor:
    x = normalize(inputs, f"{name}_preact_")
    if channels_of(x) != 4 * filters:
        shortcut = layers.Conv2D(4 * filters, 1, name=f"{name}_0_conv")(x)
    else:
        shortcut = layers.MaxPooling2D(1, stride)(inputs) if stride > 1 else inputs
    x = convolve(x, f"{name}_1", filters, 1, use_bias=False)
    x = layers.ZeroPadding2D(1, name=f"{name}_2_pad")(x)
    x = convolve(x, f"{name}_2", filters, 3, strides=stride, use_bias=False)
    x = layers.Conv2D(4 * filters, 1, name=f"{name}_3_conv")(x)
    return layers.Add(name=f"{name}_out")([shortcut, x])


def _build(frame: Frame, depth: int) -> KerasTensor:
    x = stem(frame, normalized=False)
    for stage, (filters, blocks) in enumerate(zip(WIDTHS, DEPTHS[depth], strict=True), 2):
        for block in range(1, blocks + 1):
            stride = 2 if block == blocks and stage < 5 else 1
            x = _block(x, f"conv{stage}_block{block}", filters, stride)
    return frame.end(normalize(x, "post_"), named=True)


ResNet50V2, ResNet101V2, ResNet152V2 = (
    application(f"ResNet{n}V2", f"resnet{n}v2", "Residual blocks, for 224 by 224.", _build, n)
    for n in DEPTHS
)
