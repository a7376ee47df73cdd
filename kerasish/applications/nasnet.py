"""NASNet-A (Zoph and others, 2018)."""

from dataclasses import dataclass
from typing import Any, Protocol

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    channels_of,
    image_shape,
    pad_for_halving,
    public,
    sides,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["NASNetLarge", "NASNetMobile", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")


def _relu(x: KerasTensor, name: str | None = None) -> KerasTensor:
    return layers.Activation("relu", name=name)(x)


def _normalize(x: KerasTensor, name: str) -> KerasTensor:
    return layers.BatchNormalization(channel_axis(), momentum=0.9997, name=name)(x)


def _convolve(
    x: KerasTensor, name: str, filters: int, size: int, stride: int = 1, padding: str = "same"
) -> KerasTensor:
    options: Any = {"use_bias": False, "kernel_initializer": "he_normal"}
    return layers.Conv2D(filters, size, stride, padding, name=name, **options)(x)


def _adjusted(earlier: KerasTensor, x: KerasTensor, filters: int, name: str) -> KerasTensor:
    """The input of the cell before, at the size of `x` and with `filters` channels."""
    if earlier is x:
        return x
    if sides(earlier.shape)[1] != sides(x.shape)[1]:

        def half(y: KerasTensor, i: int) -> KerasTensor:
            y = layers.AveragePooling2D(1, 2, name=f"adjust_avg_pool_{i}_{name}")(y)
            return _convolve(y, f"adjust_conv_{i}_{name}", filters // 2, 1)

        y = _relu(earlier, f"adjust_relu_1_{name}")
        shifted = layers.Cropping2D(((1, 0), (1, 0)))(layers.ZeroPadding2D(((0, 1), (0, 1)))(y))
        y = layers.Concatenate(channel_axis())([half(y, 1), half(shifted, 2)])
    elif channels_of(earlier) != filters:
        y = _convolve(_relu(earlier), f"adjust_conv_projection_{name}", filters, 1)
    else:
        return earlier
    return _normalize(y, f"adjust_bn_{name}")


@dataclass
class _Cell:
    """Five sums of two branches each, over the outputs of the two cells before."""

    kind: str
    name: str
    filters: int

    def _label(self, part: str) -> str:
        return f"{self.kind}_{part}_{self.name}"

    def _separable(self, x: KerasTensor, part: str, size: int, stride: int = 1) -> KerasTensor:
        label = self._label(part)
        for i, step in (1, stride), (2, 1):
            x, padding = _relu(x), "valid" if step == 2 else "same"
            if step == 2:
                x = pad_for_halving(x, size, f"separable_conv_1_pad_{label}")
            name = f"separable_conv_{i}_{label}"
            x = layers.SeparableConv2D(
                self.filters, size, step, padding, use_bias=False, name=name
            )(x)
            x = _normalize(x, f"separable_conv_{i}_bn_{label}")
        return x

    def _smooth(self, x: KerasTensor, part: str) -> KerasTensor:
        return layers.AveragePooling2D(3, 1, "same", name=self._label(part))(x)

    def _add(self, part: str | None, *terms: KerasTensor) -> KerasTensor:
        return layers.Add(name=part and self._label(part))(list(terms))

    def _normal(self, x: KerasTensor, p: KerasTensor) -> list[KerasTensor]:
        separable, smooth, add = self._separable, self._smooth, self._add
        return [
            p,
            add("add_1", separable(x, "left1", 5), separable(p, "right1", 3)),
            add("add_2", separable(p, "left2", 5), separable(p, "right2", 3)),
            add("add_3", smooth(x, "left3"), p),
            add("add_4", smooth(p, "left4"), smooth(p, "right4")),
            add("add_5", separable(x, "left5", 3), x),
        ]

    def _reduction(self, x: KerasTensor, p: KerasTensor) -> list[KerasTensor]:
        separable, add = self._separable, self._add
        padded = pad_for_halving(x, 3, self._label("pad_1"))

        def pool(part: str, kind: type = layers.MaxPooling2D) -> KerasTensor:
            return kind(3, 2, name=self._label(part))(padded)

        first = add("add_1", separable(x, "left1", 5, 2), separable(p, "right1", 7, 2))
        second = add("add_2", pool("left2"), separable(p, "right2", 7, 2))
        return [
            second,
            add("add3", pool("left3", layers.AveragePooling2D), separable(p, "right3", 5, 2)),
            add(None, second, self._smooth(first, "left4")),
            add("add4", separable(first, "left4", 3), pool("right5")),
        ]

    def __call__(self, x: KerasTensor, earlier: KerasTensor) -> KerasTensor:
        earlier = _adjusted(earlier, x, self.filters, self.name)
        x = _convolve(_relu(x), self._label("conv_1"), self.filters, 1)
        x = _normalize(x, self._label("bn_1"))
        parts = (self._normal if self.kind == "normal" else self._reduction)(x, earlier)
        return layers.Concatenate(channel_axis(), name=self._label("concat"))(parts)


def _body(x: KerasTensor, filters: int, depth: int, skips_reduction: bool) -> KerasTensor:
    earlier = x
    for i, share in (1, 4), (2, 2):
        x, earlier = _Cell("reduction", f"stem_{i}", filters // share)(x, earlier), x
    for stage in range(3):
        width, first = filters * 2**stage, stage * depth + bool(stage)
        if stage:
            halved = _Cell("reduction", f"reduce_{stage * depth}", width)(x, earlier)
            x, earlier = halved, earlier if skips_reduction else x
        for i in range(first, first + depth):
            x, earlier = _Cell("normal", str(i), width)(x, earlier), x
    return _relu(x)


class _Variant(Protocol):
    def __call__(
        self,
        input_shape: Shape = None,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = ...,
    ) -> Model: ...


def _variant(level: str, size: int, stem: int, *details: Any) -> _Variant:
    owner, variant = f"NASNet{level}", f"nasnet_{level.lower()}"

    def make(
        input_shape: Shape = None,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = variant,
    ) -> Model:
        if input_shape is None and input_tensor is None:
            input_shape = image_shape(size, size, 3)
        frame = Frame(
            owner, include_top, weights, input_tensor, input_shape, pooling, classes,
            classifier_activation,
        )  # fmt: skip
        x = frame.begin(size)
        frame.require_fixed_size(x, "its padding depends on them")
        x = _normalize(_convolve(x, "stem_conv1", stem, 3, 2, padding="valid"), "stem_bn1")
        x = _body(x, *details)
        x = frame.classify(layers.GlobalAveragePooling2D()(x)) if include_top else frame.pool(x)
        return frame.finish(x, name, variant)

    return public(make, owner, __name__, f"For one size of image, by default {size} by {size}.")


NASNetMobile = _variant("Mobile", 224, 32, 44, 4, False)
NASNetLarge = _variant("Large", 331, 96, 168, 6, True)
