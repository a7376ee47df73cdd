"""MobileNet (Howard and others, 2017)."""

from kerasish import layers
from kerasish.applications.frame import (
    Frame,
    Weights,
    channel_axis,
    sides,
)
from kerasish.applications.imagenet_utils import decode_predictions, preprocessor
from kerasish.base import checks
from kerasish.base.types import Activation, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model

__all__ = ["MobileNet", "decode_predictions", "preprocess_input"]

preprocess_input = preprocessor(__name__, "tf")
_WIDTHS = 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024
_HALVING_BLOCKS = 2, 4, 6, 12
_PUBLISHED_ALPHAS = {0.25: "2_5", 0.5: "5_0", 0.75: "7_5", 1.0: "1_0"}  # As files spell them.


def _normalized(x: KerasTensor, layer: layers.Layer) -> KerasTensor:
    x = layers.BatchNormalization(channel_axis(), name=f"{layer.name}_bn")(layer(x))
    return layers.ReLU(6.0, name=f"{layer.name}_relu")(x)


def _block(x: KerasTensor, index: int, filters: int, multiplier: int) -> KerasTensor:
    stride, padding = (2, "valid") if index in _HALVING_BLOCKS else (1, "same")
    if stride == 2:
        x = layers.ZeroPadding2D(((0, 1), (0, 1)), name=f"conv_pad_{index}")(x)
    name = f"conv_dw_{index}"
    spatial = layers.DepthwiseConv2D(3, stride, padding, multiplier, use_bias=False, name=name)
    mixing = layers.Conv2D(filters, 1, 1, "same", use_bias=False, name=f"conv_pw_{index}")
    return _normalized(_normalized(x, spatial), mixing)


@checks.known_keywords
def MobileNet(
    input_shape: Shape = None,
    alpha: float = 1.0,
    depth_multiplier: int = 1,
    dropout: float = 1e-3,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: KerasTensor | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: Activation = "softmax",
    name: str | None = None,
) -> Model:
    """Thirteen separable convolutions.

    Args:
        input_shape: Weights are published for squares of 128, 160, 192 and 224 pixels.
        alpha: Multiplies each layer's width. Published: 0.25, 0.5, 0.75 and 1.0.
        depth_multiplier: Of the depthwise convolutions. Published: 1.
        dropout: The rate in the top.
        include_top: Whether to end in a classifier. Without one, the model gives features.
        weights: "imagenet" for Keras's published file, the path of a file, or None for random ones.
        input_tensor: A symbolic tensor to build on, in place of a new `Input`.
        pooling: Without the top: "avg" or "max" for a vector per image, None for a feature map.
        classes: With the top: how many outputs.
        classifier_activation: With the top: None gives logits.
        name: The model's name. By default it tells `alpha` and the images' height.
    """
    frame = Frame(
        "MobileNet", include_top, weights, input_tensor, input_shape, pooling, classes,
        classifier_activation,
    )  # fmt: skip
    frame.check_alpha(alpha, tuple(_PUBLISHED_ALPHAS))
    if frame.is_imagenet and depth_multiplier != 1:
        expected = "1 for weights='imagenet'"
        raise checks.refuse("MobileNet", "depth_multiplier", depth_multiplier, expected)
    x, size = frame.begin_at_one_of((128, 160, 192, 224))
    x = _normalized(x, layers.Conv2D(int(32 * alpha), 3, 2, "same", use_bias=False, name="conv1"))
    for index, filters in enumerate(_WIDTHS, 1):
        x = _block(x, index, int(filters * alpha), depth_multiplier)
    if include_top:
        x = layers.Dropout(dropout, name="dropout")(layers.GlobalAveragePooling2D(keepdims=True)(x))
        x = layers.Conv2D(classes, 1, padding="same", name="conv_preds")(x)
        x = layers.Reshape((classes,), name="reshape_2")(x)
        x = layers.Activation(classifier_activation, name="predictions")(x)
    else:
        x = frame.pool(x)
    rows = size if frame.is_imagenet else sides(frame.input_shape)[0]
    variant = f"mobilenet_{_PUBLISHED_ALPHAS.get(alpha)}_{size}"
    return frame.finish(x, name or f"mobilenet_{alpha:.2f}_{rows}", variant)
