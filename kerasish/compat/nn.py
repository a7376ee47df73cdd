"""Activations, losses and convolutions under Keras 2's names."""

from collections.abc import Sequence
from typing import Any

from kerasish import activations, losses, ops, random
from kerasish.activations import sigmoid, softmax, softplus, softsign, tanh
from kerasish.base import checks
from kerasish.base.seeds import Seed, stream_for
from kerasish.base.settings import epsilon, resolve_data_format
from kerasish.base.types import Shape, Tensor
from kerasish.graph.op import op
from kerasish.losses.crossentropy import binary_elements
from kerasish.ops import elu
from kerasish.utils.conv_utils import normalize_data_format

__all__ = [
    "batch_normalization", "bias_add", "binary_crossentropy", "categorical_crossentropy", "conv1d",
    "conv2d", "conv3d", "ctc_batch_cost", "ctc_decode", "depthwise_conv2d", "dropout", "elu",
    "hard_sigmoid", "in_top_k", "normalize_data_format", "pool2d", "pool3d", "relu",
    "resize_images", "separable_conv2d", "sigmoid", "softmax", "softplus", "softsign",
    "sparse_categorical_crossentropy", "spatial_2d_padding", "tanh", "temporal_padding",
]  # fmt: skip

Ints = int | Sequence[int]


def relu(
    x: Any, alpha: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """`x` above `threshold`, up to `max_value`, and `alpha * (x - threshold)` below."""
    return activations.relu(x, alpha, max_value, threshold)


def hard_sigmoid(x: Any) -> Tensor:
    """Keras 2's, with a slope of 0.2. Keras 3's has 1/6."""
    return ops.clip(ops.add(ops.multiply(x, 0.2), 0.5), 0.0, 1.0)


def dropout(x: Any, level: float, noise_shape: Shape = None, seed: Seed = None) -> Tensor:
    """Zeroes each element with probability `level`, and scales the rest to keep the mean.

    One draw is shared along each axis where `noise_shape` has 1. An int seed starts a series.
    """
    return random.dropout(x, level, noise_shape, stream_for(seed))


@op
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    """The cross-entropy of each element of `output` against `target`, with no mean taken."""
    return binary_elements("binary_crossentropy", target, output, from_logits, 0.0)[0]


def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """The cross-entropy of `output` against one-hot `target`, summed over the classes on `axis`."""
    return losses.categorical_crossentropy(target, output, from_logits, axis=axis)


def sparse_categorical_crossentropy(
    target: Any,
    output: Any,
    from_logits: bool = False,
    axis: int = -1,
    ignore_class: int | None = None,
) -> Tensor:
    """The cross-entropy of `output` against class indices. It is 0 for `ignore_class`."""
    return losses.sparse_categorical_crossentropy(
        target, output, from_logits, ignore_class=ignore_class, axis=axis
    )


@op
def ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Tensor:
    """`y_pred` has probabilities, and its last class is the blank. Gives `(batch, 1)`."""
    steps, labels = (ops.cast(ops.reshape(n, (-1,)), "int32") for n in (input_length, label_length))
    logits, blank = ops.log(ops.add(y_pred, epsilon())), ops.shape(y_pred)[-1] - 1
    return ops.expand_dims(ops.ctc_loss(ops.cast(y_true, "int32"), logits, labels, steps, blank), 1)


def ctc_decode(
    y_pred: Any, input_length: Any, greedy: bool = True, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[Tensor], Tensor]:
    """Reads `y_pred` as `ctc_batch_cost` does. Gives a list of paths padded with -1, and scores."""
    paths, scores = ops.ctc_decode(
        ops.log(ops.add(y_pred, epsilon())),
        ops.cast(ops.reshape(input_length, (-1,)), "int32"),
        "greedy" if greedy else "beam_search",
        beam_width,
        1 if greedy else top_paths,
        mask_index=ops.shape(y_pred)[-1] - 1,
    )
    return ops.unstack(ops.cast(paths, "int64")), scores


def batch_normalization(
    x: Any, mean: Any, var: Any, beta: Any, gamma: Any, axis: int = -1, epsilon: float = 1e-3
) -> Tensor:
    """Vectors lie along `axis`, and the rest broadcast. `beta` and `gamma` may be None."""

    def aligned(v: Any) -> Any:
        after = ops.ndim(x) - 1 - axis % ops.ndim(x)
        return ops.reshape(v, (-1, *(1,) * after)) if ops.ndim(v) == 1 else v

    y = ops.multiply(ops.subtract(x, aligned(mean)), ops.rsqrt(ops.add(aligned(var), epsilon)))
    y = y if gamma is None else ops.multiply(y, aligned(gamma))
    return y if beta is None else ops.add(y, aligned(beta))


def in_top_k(predictions: Any, targets: Any, k: int) -> Tensor:
    """Whether each target is among the `k` best predictions. `ops.in_top_k` takes targets first."""
    return ops.in_top_k(targets, predictions, k)


@op
def bias_add(x: Any, bias: Any, data_format: str | None = None) -> Tensor:
    """Adds `bias` along the channels, which `data_format` places last or second."""
    if resolve_data_format("bias_add", data_format) == "channels_last":
        return ops.add(x, bias)
    return ops.moveaxis(ops.add(ops.moveaxis(x, 1, -1), bias), -1, 1)


def conv2d(x: Any, kernel: Any, *args: Any, **kwargs: Any) -> Tensor:
    """A convolution over as many axes as `x` has room for. It takes the arguments of `ops.conv`."""
    return ops.conv(x, kernel, *args, **kwargs)


def pool2d(
    x: Any,
    pool_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Tensor:
    """The greatest value of each window, or its mean with `pool_mode="avg"`."""
    is_max = checks.choice("pool2d", "pool_mode", pool_mode, ("max", "avg")) == "max"
    return (ops.max_pool if is_max else ops.average_pool)(
        x, pool_size, strides, padding, data_format
    )


conv1d = conv3d = conv2d
depthwise_conv2d, separable_conv2d = ops.depthwise_conv, ops.separable_conv
pool3d = pool2d


@op
def resize_images(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Tensor:
    """Enlarges a batch of images by a whole factor along each side."""
    height, width = ops.shape(x)[1:3] if data_format == "channels_last" else ops.shape(x)[2:]
    size = height * height_factor, width * width_factor
    return ops.image.resize(x, size, interpolation, data_format=data_format)


def temporal_padding(x: Any, padding: Sequence[int] = (1, 1)) -> Tensor:
    """Adds `(before, after)` steps of zeros to a `(batch, steps, features)` tensor."""
    return ops.pad(x, [(0, 0), padding, (0, 0)])


def spatial_2d_padding(
    x: Any, padding: Any = ((1, 1), (1, 1)), data_format: str | None = None
) -> Tensor:
    """Adds `((top, bottom), (left, right))` pixels of zeros to a batch of images."""
    is_last = resolve_data_format("spatial_2d_padding", data_format) == "channels_last"
    return ops.pad(x, [(0, 0), *padding, (0, 0)] if is_last else [(0, 0), (0, 0), *padding])
