"""ConvNeXt (Liu and others, 2022)."""

from typing import Any, Protocol

from kerasish import initializers, layers, ops
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    channels_of,
    public,
)
from kerasish.applications.imagenet_utils import DEVIATIONS, MEANS, decode_predictions, preprocessor
from kerasish.base import checks, registry
from kerasish.base.types import Activation, Shape, Tensor
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model, Sequential

__all__ = [
    "ConvNeXtBase", "ConvNeXtLarge", "ConvNeXtSmall", "ConvNeXtTiny", "ConvNeXtXLarge",
    "decode_predictions", "preprocess_input",
]  # fmt: skip

preprocess_input = preprocessor(__name__, None)


@registry.Family("layer", "keras.src.applications.convnext").register
class LayerScale(layers.Layer, built_in=True):
    """Multiplies each of `projection_dim` channels by a weight that starts at `init_values`."""

    def __init__(self, init_values: float, projection_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.init_values, self.projection_dim = init_values, projection_dim

    def build(self, input_shape: Shape) -> None:
        start = initializers.Constant(self.init_values)
        self.gamma = self.add_weight((self.projection_dim,), start, name="gamma")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def call(self, x: Tensor) -> Tensor:
        return ops.multiply(x, self.gamma)


def _normalizer(name: str | None = None) -> layers.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def _shrinker(name: str, stage: int, filters: int) -> Model:
    if not stage:
        convolution = layers.Conv2D(filters, 4, strides=4, name=f"{name}_stem_conv")
        return Sequential([convolution, _normalizer(f"{name}_stem_layernorm")], name=f"{name}_stem")
    label = f"{name}_downsampling_{{}}_{stage - 1}"
    convolution = layers.Conv2D(filters, 2, strides=2, name=label.replace("{}", "conv"))
    parts = [_normalizer(label.replace("{}", "layernorm")), convolution]
    return Sequential(parts, name=label.replace("{}", "block"))


def _block(inputs: KerasTensor, name: str) -> KerasTensor:
    width = channels_of(inputs)
    x = layers.Conv2D(width, 7, padding="same", groups=width, name=f"{name}_depthwise_conv")(inputs)
    x = _normalizer(f"{name}_layernorm")(x)
    x = layers.Dense(4 * width, name=f"{name}_pointwise_conv_1")(x)
    x = layers.Activation("gelu", name=f"{name}_gelu")(x)
    x = layers.Dense(width, name=f"{name}_pointwise_conv_2")(x)
    x = LayerScale(1e-6, width, name=f"{name}_layer_scale")(x)
    return inputs + layers.Activation("linear", name=f"{name}_identity")(x)


class _Variant(Protocol):
    def __call__(
        self,
        include_top: bool = True,
        include_preprocessing: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = ...,
    ) -> Model: ...


def _variant(level: str, width: int, depth: int) -> _Variant:
    owner, variant = f"ConvNeXt{level}", f"convnext_{level.lower()}"

    def make(
        include_top: bool = True,
        include_preprocessing: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = variant,
    ) -> Model:
        frame = Frame(
            owner, include_top, weights, input_tensor, input_shape, pooling, classes,
            classifier_activation,
        )  # fmt: skip
        if channel_axis() == 1:
            raise checks.refuse(owner, "image_data_format()", "channels_first", "'channels_last'")
        x = frame.begin(224)
        if include_preprocessing and channels_of(x) == 3:
            statistics = [255 * m for m in MEANS], [(255 * s) ** 2 for s in DEVIATIONS]
            x = layers.Normalization(-1, *statistics, name=f"{name}_prestem_normalization")(x)
        for stage, blocks in enumerate((3, 3, depth, 3)):
            x = _shrinker(name, stage, width * 2**stage)(x)
            for block in range(blocks):
                x = _block(x, f"{name}_stage_{stage}_block_{block}")
        if include_top:
            x = layers.GlobalAveragePooling2D(name=f"{name}_head_gap")(x)
            x = frame.classify(_normalizer(f"{name}_head_layernorm")(x), f"{name}_head_dense")
        else:
            x = _normalizer()(frame.pool(x))
        return frame.finish(x, name, variant)

    doc = "For 224 by 224, from 0 to 255 unless `include_preprocessing` is False."
    return public(make, owner, __name__, doc)


ConvNeXtTiny = _variant("Tiny", 96, 9)
ConvNeXtSmall = _variant("Small", 96, 27)
ConvNeXtBase = _variant("Base", 128, 27)
ConvNeXtLarge = _variant("Large", 192, 27)
ConvNeXtXLarge = _variant("XLarge", 256, 27)
