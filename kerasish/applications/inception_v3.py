"""InceptionV3 (Szegedy and others, 2016)."""

from typing import Any

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    application,
    channel_axis,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.graph.symbol import KerasTensor

__all__ = ["InceptionV3", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")
# A step of a branch is a pooling, or a convolution's filters, kernel size and perhaps its stride.
Branch = list[Any]


def normalize(x: KerasTensor, name: str | None = None) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(3), scale=False, name=name and f"{name}_bn")(x)
    return layers.Activation("relu", name=name and f"{name}_ac")(x)


def _along(x: KerasTensor, branch: Branch, padding: str = "same") -> KerasTensor:
    for step in branch:
        if step == "avg":
            x = layers.AveragePooling2D(3, 1, "same")(x)
        elif step == "max":
            x = layers.MaxPooling2D(3, 2)(x)
        else:
            stride, edges = (step[2], "valid") if len(step) == 3 else (1, padding)
            x = normalize(layers.Conv2D(step[0], step[1], stride, edges, use_bias=False)(x))
    return x


def _joined(parts: list[KerasTensor], name: str | None) -> KerasTensor:
    return layers.Concatenate(channel_axis(3), name=name)(parts)


def mix(x: KerasTensor, name: str | None, *branches: Branch) -> KerasTensor:
    return _joined([_along(x, branch) for branch in branches], name)


def stem(frame: Frame) -> KerasTensor:
    x = _along(frame.begin(299, least=75), [(32, 3, 2), (32, 3)], "valid")
    return _along(_along(x, [(64, 3), "max"]), [(80, 1), (192, 3), "max"], "valid")


def _build(frame: Frame) -> KerasTensor:
    x, row, column = stem(frame), (1, 7), (7, 1)
    for i, pooled in enumerate((32, 64, 64)):
        twice: Branch = [(64, 1), (96, 3), (96, 3)]
        x = mix(x, f"mixed{i}", [(64, 1)], [(48, 1), (64, 5)], twice, ["avg", (pooled, 1)])
    x = mix(x, "mixed3", [(384, 3, 2)], [(64, 1), (96, 3), (96, 3, 2)], ["max"])
    for i, n in enumerate((128, 160, 160, 192), 4):
        once = [(n, 1), (n, row), (192, column)]
        twice = [(n, 1), (n, column), (n, row), (n, column), (192, row)]
        x = mix(x, f"mixed{i}", [(192, 1)], once, twice, ["avg", (192, 1)])
    wide = [(192, 1), (192, row), (192, column), (192, 3, 2)]
    x = mix(x, "mixed8", [(192, 1), (320, 3, 2)], wide, ["max"])
    forks = [(384, (1, 3))], [(384, (3, 1))]
    for i in range(2):
        parts = [
            _along(x, [(320, 1)]),
            mix(_along(x, [(384, 1)]), f"mixed9_{i}", *forks),
            mix(_along(x, [(448, 1), (384, 3)]), None, *forks),
            _along(x, ["avg", (192, 1)]),
        ]
        x = _joined(parts, f"mixed{9 + i}")
    return frame.end(x)


InceptionV3 = application("InceptionV3", "inception_v3", "For images of 299 by 299.", _build)
