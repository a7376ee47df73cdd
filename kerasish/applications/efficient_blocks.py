"""The parts that both versions of EfficientNet are made of."""

import itertools
from dataclasses import dataclass
from typing import Any

from kerasish import initializers, layers
from kerasish.applications.frame import (
    Frame,
    channel_axis,
    channels_of,
    image_shape,
    pad_for_halving,
)
from kerasish.graph.symbol import KerasTensor

_DROP_RATE = 0.2  # Of whole blocks, at the end of the network.


def _initializer() -> initializers.Initializer:
    return initializers.VarianceScaling(2.0, "fan_out")


def _convolve(x: KerasTensor, name: str, *sizes: Any, **options: Any) -> KerasTensor:
    options |= {"padding": options.get("padding", "same"), "kernel_initializer": _initializer()}
    return layers.Conv2D(*sizes, name=name, **options)(x)


def _squeeze_and_excite(x: KerasTensor, name: str, narrow: int) -> KerasTensor:
    gate = layers.GlobalAveragePooling2D(name=f"{name}_squeeze")(x)
    gate = layers.Reshape(image_shape(1, 1, channels_of(x)), name=f"{name}_reshape")(gate)
    gate = _convolve(gate, f"{name}_reduce", narrow, 1, activation="silu")
    gate = _convolve(gate, f"{name}_expand", channels_of(x), 1, activation="sigmoid")
    return layers.Multiply(name=f"{name}_excite")([x, gate])


@dataclass
class Blocks:
    """Version 1 pads with layers of their own, and version 2 begins with fused blocks."""

    version: int

    def _normalize(self, x: KerasTensor, name: str, swish: bool = True) -> KerasTensor:
        momentum = 0.99 if self.version == 1 else 0.9
        x = layers.BatchNormalization(channel_axis(3), momentum, name=f"{name}_bn")(x)
        return layers.Activation("silu", name=f"{name}_activation")(x) if swish else x

    def _unit(
        self, x: KerasTensor, name: str, *sizes: int, swish: bool = True, padding: str = "same"
    ) -> KerasTensor:
        x = _convolve(x, f"{name}_conv", *sizes, use_bias=False, padding=padding)
        return self._normalize(x, name, swish)

    def stem(self, x: KerasTensor, filters: int) -> KerasTensor:
        if self.version == 2:
            return self._unit(x, "stem", filters, 3, 2)
        x = pad_for_halving(x, 3, "stem_conv_pad")
        return self._unit(x, "stem", filters, 3, 2, padding="valid")

    def _branch(
        self, x: KerasTensor, name: str, filters: int, size: int, stride: int, ratio: int
    ) -> KerasTensor:
        channels = channels_of(x)
        if ratio > 1:
            x = self._unit(x, f"{name}_expand", ratio * channels, 1)
        is_padded = stride == 2 and self.version == 1
        x = layers.DepthwiseConv2D(
            size,
            stride,
            "valid" if is_padded else "same",
            use_bias=False,
            depthwise_initializer=_initializer(),
            name=f"{name}_dwconv" if self.version == 1 else f"{name}_dwconv2",
        )(pad_for_halving(x, size, f"{name}_dwconv_pad") if is_padded else x)
        x = _squeeze_and_excite(self._normalize(x, name), f"{name}_se", channels // 4)
        return self._unit(x, f"{name}_project", filters, 1, swish=False)

    def _fused_branch(
        self, x: KerasTensor, name: str, filters: int, size: int, stride: int, ratio: int
    ) -> KerasTensor:
        if ratio == 1:
            return self._unit(x, f"{name}_project", filters, size, stride)
        x = self._unit(x, f"{name}_expand", ratio * channels_of(x), size, stride)
        return self._unit(x, f"{name}_project", filters, 1, swish=False)

    def body(self, x: KerasTensor, stages: list[tuple[int, ...]], span: int) -> KerasTensor:
        """Each stage is its filters, blocks, kernel size, stride and expansion.

        The rate at which blocks are dropped grows by `_DROP_RATE` over `span` blocks.
        """
        indices = itertools.count()
        for stage, (filters, blocks, size, stride, ratio) in enumerate(stages, 1):
            branch = self._fused_branch if self.version == 2 and stage <= 3 else self._branch
            for block in range(blocks):
                name, step = f"block{stage}{chr(ord('a') + block)}", 1 if block else stride
                y = branch(x, name, filters, size, step, ratio)
                rate = _DROP_RATE * next(indices) / span
                if step == 1 and channels_of(x) == filters:
                    if rate:
                        y = layers.Dropout(rate, (None, 1, 1, 1), name=f"{name}_drop")(y)
                    y = layers.Add(name=f"{name}_add")([y, x])
                x = y
        return x

    def end(self, frame: Frame, x: KerasTensor, filters: int, dropout: float) -> KerasTensor:
        x = self._unit(x, "top", filters, 1)
        if not frame.include_top:
            return frame.pool(x, named=True)
        x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
        x = layers.Dropout(dropout, name="top_dropout")(x)
        initializer = initializers.VarianceScaling(1 / 3, "fan_out", "uniform")
        return frame.classify(x, kernel_initializer=initializer)
