"""Inception-ResNet-v2 (Szegedy and others, 2017)."""

from typing import Any

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channels_of,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.applications.inception_v3 import Branch, mix, normalize, stem
from kerasish.base import registry
from kerasish.base.types import Shape, Tensor
from kerasish.graph.symbol import KerasTensor

__all__ = ["InceptionResNetV2", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")
# The branches of each kind of residual block, which is named for the side of its feature maps.
_BRANCHES: dict[int, list[Branch]] = {
    35: [[(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)]],
    17: [[(192, 1)], [(128, 1), (160, (1, 7)), (192, (7, 1))]],
    8: [[(192, 1)], [(192, 1), (224, (1, 3)), (256, (3, 1))]],
}


@registry.Family("layer", "keras.src.applications.inception_resnet_v2").register
class CustomScaleLayer(layers.Layer, built_in=True):
    """Computes `inputs[0] + scale * inputs[1]`."""

    _kerasish_takes_list = True

    def __init__(self, scale: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = scale

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0]

    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] + inputs[1] * self.scale


def _blocks(x: KerasTensor, side: int, scales: list[float]) -> KerasTensor:
    for i, scale in enumerate(scales, 1):
        name = f"block{side}_{i}"
        mixed = mix(x, f"{name}_mixed", *_BRANCHES[side])
        change = layers.Conv2D(channels_of(x), 1, padding="same", name=f"{name}_conv")(mixed)
        x = CustomScaleLayer(scale)([x, change])
        if scale < 1:  # All but the network's last.
            x = layers.Activation("relu", name=f"{name}_ac")(x)
    return x


def _build(frame: Frame) -> KerasTensor:
    twice = [(64, 1), (96, 3), (96, 3)]
    x = mix(stem(frame), "mixed_5b", [(96, 1)], [(48, 1), (64, 5)], twice, ["avg", (64, 1)])
    x = _blocks(x, 35, [0.17] * 10)
    x = mix(x, "mixed_6a", [(384, 3, 2)], [(256, 1), (256, 3), (384, 3, 2)], ["max"])
    x = _blocks(x, 17, [0.1] * 20)
    long = [(256, 1), (288, 3), (320, 3, 2)]
    x = mix(x, "mixed_7a", [(256, 1), (384, 3, 2)], [(256, 1), (288, 3, 2)], long, ["max"])
    x = _blocks(x, 8, [0.2] * 9 + [1.0])
    x = layers.Conv2D(1536, 1, padding="same", use_bias=False, name="conv_7b")(x)
    return frame.end(normalize(x, "conv_7b"))


InceptionResNetV2 = application(
    "InceptionResNetV2", "inception_resnet_v2", "For images of 299 by 299.", _build
)
