"""EfficientNetV2 (Tan and Le, 2021)."""

import math
from typing import Protocol

from kerasish import layers
from kerasish.applications.efficient_blocks import Blocks
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    channels_of,
    public,
)
from kerasish.applications.imagenet_utils import DEVIATIONS, MEANS, decode_predictions, preprocessor
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = [
    "EfficientNetV2B0", "EfficientNetV2B1", "EfficientNetV2B2", "EfficientNetV2B3",
    "EfficientNetV2L", "EfficientNetV2M", "EfficientNetV2S", "decode_predictions",
    "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, None)
_STRIDES, _EXPANSIONS = (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6)
# The stem's filters, and each stage's filters and blocks.
_LAYOUTS = {
    "B": (32, (16, 32, 48, 96, 112, 192), (1, 2, 2, 3, 5, 8)),
    "S": (24, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15)),
    "M": (24, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5)),
    "L": (32, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7)),
}


def _prepared(x: KerasTensor, is_base: bool) -> KerasTensor:
    if not is_base or channels_of(x) != 3:
        return layers.Rescaling(1 / 128, -1)(x)
    x = layers.Rescaling(1 / 255)(x)
    return layers.Normalization(channel_axis(3), MEANS, [s**2 for s in DEVIATIONS])(x)


class _Variant(Protocol):
    def __call__(
        self,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        include_preprocessing: bool = True,
        name: str = ...,
    ) -> Model: ...


def _variant(level: str, size: int, width: float = 1.0, depth: float = 1.0) -> _Variant:
    owner, variant = f"EfficientNetV2{level}", f"efficientnetv2-{level.lower()}"
    stem, filters, counts = _LAYOUTS[level[0]]

    def widened(filters: int) -> int:
        return int(filters * width + 4) // 8 * 8

    def make(
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        include_preprocessing: bool = True,
        name: str = variant,
    ) -> Model:
        frame = Frame(
            owner, include_top, weights, input_tensor, input_shape, pooling, classes,
            classifier_activation,
        )  # fmt: skip
        x, blocks = frame.begin(size), Blocks(version=2)
        x = _prepared(x, level[0] == "B") if include_preprocessing else x
        rows = zip(filters, counts, _STRIDES, _EXPANSIONS, strict=False)
        stages = [(widened(n), math.ceil(depth * count), 3, *rest) for n, count, *rest in rows]
        x = blocks.body(blocks.stem(x, widened(stem)), stages, sum(counts))
        return frame.finish(blocks.end(frame, x, widened(1280), 0.2), name, variant)

    doc = f"For {size} by {size}, from 0 to 255 unless `include_preprocessing` is False."
    return public(make, owner, __name__, doc)


EfficientNetV2B0 = _variant("B0", 224)
EfficientNetV2B1 = _variant("B1", 240, 1.0, 1.1)
EfficientNetV2B2 = _variant("B2", 260, 1.1, 1.2)
EfficientNetV2B3 = _variant("B3", 300, 1.2, 1.4)
EfficientNetV2S = _variant("S", 384)
EfficientNetV2M = _variant("M", 480)
EfficientNetV2L = _variant("L", 480)
