"""EfficientNet (Tan and Le, 2019)."""

import math

from kerasish import layers
from kerasish.applications.efficient_blocks import Blocks
from kerasish.applications.frame import (
    Application,
    Frame,
    application,
    channel_axis,
    rounded,
)
from kerasish.applications.imagenet_utils import DEVIATIONS, decode_predictions, preprocessor
from kerasish.graph.symbol import KerasTensor

__all__ = [
    "EfficientNetB0", "EfficientNetB1", "EfficientNetB2", "EfficientNetB3", "EfficientNetB4",
    "EfficientNetB5", "EfficientNetB6", "EfficientNetB7", "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, None)
# Of B0: filters, blocks, kernel size, stride and expansion.
_STAGES = (
    (16, 1, 3, 1, 1), (24, 2, 3, 2, 6), (40, 2, 5, 2, 6), (80, 3, 3, 2, 6), (112, 3, 5, 1, 6),
    (192, 4, 5, 2, 6), (320, 1, 3, 1, 6),
)  # fmt: skip


def _build(frame: Frame, size: int, width: float, depth: float, dropout: float) -> KerasTensor:
    x = layers.Rescaling(1 / 255)(frame.begin(size))
    x = layers.Normalization(channel_axis(3))(x)
    if frame.is_imagenet:
        # The published file has ImageNet's deviations where Normalization expects variances.
        x = layers.Rescaling([1 / math.sqrt(deviation) for deviation in DEVIATIONS])(x)
    stages = [(rounded(n * width), math.ceil(depth * count), *rest) for n, count, *rest in _STAGES]
    blocks = Blocks(version=1)
    x = blocks.body(blocks.stem(x, rounded(32 * width)), stages, sum(row[1] for row in stages))
    return blocks.end(frame, x, rounded(1280 * width), dropout)


def _variant(level: int, size: int, *scales: float) -> Application:
    owner, doc = f"EfficientNetB{level}", f"For {size} by {size}, with values from 0 to 255."
    return application(owner, owner.lower(), doc, _build, size, *scales)


EfficientNetB0 = _variant(0, 224, 1.0, 1.0, 0.2)
EfficientNetB1 = _variant(1, 240, 1.0, 1.1, 0.2)
EfficientNetB2 = _variant(2, 260, 1.1, 1.2, 0.3)
EfficientNetB3 = _variant(3, 300, 1.2, 1.4, 0.3)
EfficientNetB4 = _variant(4, 380, 1.4, 1.8, 0.4)
EfficientNetB5 = _variant(5, 456, 1.6, 2.2, 0.4)
EfficientNetB6 = _variant(6, 528, 1.8, 2.6, 0.5)
EfficientNetB7 = _variant(7, 600, 2.0, 3.1, 0.5)
