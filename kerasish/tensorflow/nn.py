"""`tf.nn`."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

from kerasish import ops, random
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import alike, axes, ints, tensor
from kerasish.ops import arguments, windows
from kerasish.tensorflow.math import in_top_k, zero_fraction
from kerasish.tensorflow.random import log_uniform_candidate_sampler, series
from kerasish.tensorflow.tensors import from_table, offered_in, operation

MaxPoolWithArgmax = namedtuple("MaxPoolWithArgmax", "output argmax")
_FROM_TABLE = """bias_add depth_to_space gelu l2_normalize leaky_relu log_softmax sigmoid softmax
    space_to_depth tanh top_k"""
globals().update(from_table("nn", _FROM_TABLE))
_axes = axes


def _of_features(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda features: function(features)


globals().update(from_table("nn", "elu relu relu6 selu softplus softsign", _of_features))


@operation("nn")
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    if isinstance(beta, int | float) and beta == 1:
        return ops.silu(features)
    return ops.multiply(features, ops.sigmoid(ops.multiply(features, beta)))


swish = silu


@operation("nn")
def crelu(features: Any, axis: int = -1) -> Tensor:
    return ops.relu(ops.concatenate([features, ops.negative(features)], axis))


@operation("nn")
def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    return random.dropout(x, ints(rate), ints(noise_shape), series(seed))


@operation("nn")
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None) -> Tensor:
    if isinstance(params, list | tuple) and kernels.is_tensor(params[0]):  # A table in parts.
        params = ops.concatenate(params)
    rows = ops.take(params, ids, 0)
    if max_norm is None:
        return rows
    lengths = ops.norm(rows, None, tuple(range(ops.ndim(ids), rows.ndim)), True)
    return rows * max_norm / ops.maximum(lengths, max_norm)


# --- Normalization.


@operation("nn")
def moments(x: Any, axes: Any, shift: Any = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return ops.moments(x, _axes(axes), keepdims)


@operation("nn")
def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any
) -> Tensor:
    x, mean, variance = alike(x, mean, variance)
    y = (x - mean) * ops.rsqrt(variance + variance_epsilon)
    y = y if scale is None else ops.multiply(y, scale)
    return y if offset is None else ops.add(y, offset)


@operation("nn")
def local_response_normalization(
    input: Any, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    x = tensor(input)
    channels = ops.arange(x.shape[-1])
    near = ops.cast(abs(channels[:, None] - channels) <= depth_radius, x.dtype)
    return x * (bias + alpha * ops.matmul(ops.square(x), near)) ** -beta


lrn = local_response_normalization


# --- Windows.


def _is_first(data_format: str | None) -> bool:
    return (data_format or "").startswith("NC")


def _spatial(name: str, value: Any, rank: int, data_format: str | None) -> tuple[int, ...]:
    """From one size, one for each spatial axis, or one for every axis."""
    sizes = list(arguments.sizes(1 if value is None else value))
    channels = 1 if _is_first(data_format) else -1
    if len(sizes) == rank + 2 and (sizes.pop(channels), sizes.pop(0)) != (1, 1):
        raise checks.refuse("tf.nn", name, value, "1 on the batch and the channel axes")
    return checks.integers("tf.nn", name, sizes * rank if len(sizes) == 1 else sizes, rank)


def _sliding(
    slide: Callable[..., Tensor], x: Any, padding: Any, data_format: str | None, fill: float = 0
) -> Tensor:
    """Calls `slide(x, rank, padding)` with the channels last and explicit padding applied."""
    x = tensor(x)
    if not isinstance(padding, str):
        x, padding = ops.pad(x, ints(padding), constant_values=fill), "valid"
    layout = "channels_first" if _is_first(data_format) else "channels_last"
    y = slide(windows.to_channels_last(x, layout), x.ndim - 2, padding.lower())
    return windows.from_channels_last(y, layout)


def _convolved(
    convolve: Any, x: Any, filters: Any, strides: Any, padding: Any, data_format: Any, rates: Any
) -> Tensor:
    def slide(x: Tensor, rank: int, padding: str) -> Tensor:
        steps = _spatial("strides", strides, rank, data_format)
        dilation = _spatial("dilations", rates, rank, data_format)
        return convolve(x, filters, steps, padding, "channels_last", dilation)

    x, filters = alike(x, filters)
    return _sliding(slide, x, padding, data_format)


@operation("nn")
def convolution(
    input: Any, filters: Any, strides: Any = None, padding: Any = "VALID",
    data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    return _convolved(ops.conv, input, filters, strides, padding, data_format, dilations)


conv2d = conv3d = convolution


@operation("nn")
def conv1d(
    input: Any, filters: Any, stride: Any, padding: Any, data_format: str = "NWC",
    dilations: Any = None,
) -> Tensor:  # fmt: skip
    return convolution(input, filters, stride, padding, data_format, dilations)


@operation("nn")
def atrous_conv2d(value: Any, filters: Any, rate: Any, padding: str) -> Tensor:
    return convolution(value, filters, 1, padding, None, rate)


@operation("nn")
def depthwise_conv2d(
    input: Any, filter: Any, strides: Any, padding: Any, data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:  # fmt: skip
    return _convolved(ops.depthwise_conv, input, filter, strides, padding, data_format, dilations)


@operation("nn")
def separable_conv2d(
    input: Any, depthwise_filter: Any, pointwise_filter: Any, strides: Any, padding: Any,
    data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    y = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return convolution(y, pointwise_filter, data_format=data_format)


@operation("nn")
def conv_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: str = "SAME",
    data_format: str | None = None, dilations: Any = None,
) -> Tensor:  # fmt: skip
    is_same = checks.choice("conv_transpose", "padding", padding, ("same", "valid")) == "same"
    shape = arguments.sizes(output_shape)
    wanted = shape[2:] if _is_first(data_format) else shape[1:-1]

    def spread(x: Tensor, kernel: Any, steps: Any, _: str, layout: str, rates: Any) -> Tensor:
        y = ops.conv_transpose(x, kernel, steps, "valid", [0] * len(steps), layout, rates)
        for axis, (size, step) in enumerate(zip(wanted, steps, strict=True), 1):
            excess = y.shape[axis] - size
            if not (-(-size // step) == x.shape[axis] if is_same else -step < excess <= 0):
                expected = f"one that the convolution takes to {tuple(x.shape)}"
                raise checks.refuse("conv_transpose", "output_shape", shape, expected)
            y = ops.pad(y, [(0, max(-excess, 0) * (i == axis)) for i in range(y.ndim)])
            start = max(excess, 0) // 2
            y = arguments.on_axis(y, axis, slice(start, start + size))
        return y

    return _convolved(spread, input, filters, strides, padding, data_format, dilations)


conv1d_transpose = conv2d_transpose = conv3d_transpose = conv_transpose


def _pooling(name: str, reduce: Callable[..., Tensor]) -> Any:
    def pooled(
        input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None
    ) -> Tensor:
        def slide(x: Tensor, rank: int, padding: str) -> Tensor:
            window = _spatial("ksize", ksize, rank, data_format)
            steps = _spatial("strides", strides, rank, data_format)
            return reduce(x, window, steps, padding, "channels_last")

        if reduce is ops.average_pool:
            checks.choice(name, "padding", padding, ("same", "valid"))
        return _sliding(slide, input, padding, data_format, float("-inf"))

    return operation("nn", name)(pooled)


max_pool = max_pool1d = max_pool2d = max_pool3d = _pooling("max_pool", ops.max_pool)
avg_pool = avg_pool1d = avg_pool2d = avg_pool3d = _pooling("avg_pool", ops.average_pool)


@operation("nn")
def max_pool_with_argmax(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC",
    output_dtype: Any = "int64", include_batch_in_index: bool = False,
) -> MaxPoolWithArgmax:  # fmt: skip
    """Each maximum, and its place in the flattened image or batch."""
    checks.choice("max_pool_with_argmax", "data_format", data_format, ("nhwc",))
    x, window, steps = tensor(input), *(_spatial("ksize", n, 2, None) for n in (ksize, strides))
    places = ops.reshape(ops.arange(ops.size(x[0]), dtype="int64"), (1, *x.shape[1:]))
    if include_batch_in_index:
        places = places + ops.arange(x.shape[0])[:, None, None, None] * ops.size(x[0])
    amounts = windows.padding_amounts("max_pool", x.shape[1:3], window, steps, padding.lower())

    def framed(y: Tensor, fill: float) -> Tensor:
        y = ops.pad(y, [(0, 0), *amounts, (0, 0)], constant_values=fill)
        for axis in 2, 1:
            y = windows.framed("max_pool", y, axis, window[axis - 1], steps[axis - 1])
        y = ops.transpose(y, (0, 1, 3, 5, 2, 4))
        return ops.reshape(y, (*y.shape[:4], -1))

    values = framed(x, float("-inf"))
    best = ops.argmax(values, -1, True)
    output, found = (ops.take_along_axis(y, best, -1)[..., 0] for y in (values, framed(places, 0)))
    return MaxPoolWithArgmax(output, ops.cast(found, output_dtype))


@operation("nn")
def pool(
    input: Any, window_shape: Any, pooling_type: str, strides: Any = None, padding: str = "VALID",
    data_format: str | None = None,
) -> Tensor:  # fmt: skip
    is_max = checks.choice("pool", "pooling_type", pooling_type, ("max", "avg")) == "max"
    return (max_pool if is_max else avg_pool)(input, window_shape, strides, padding, data_format)


# --- Losses.


@operation("nn")
def l2_loss(t: Any) -> Tensor:
    return ops.sum(ops.square(t)) / 2


def _matching(owner: str, labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    logits = tensor(logits)
    labels = tensor(labels, logits.dtype)
    if labels.shape != logits.shape:
        raise ValueError(
            f"{owner}: got labels of shape {tuple(labels.shape)}, expected the shape of the "
            f"logits, {tuple(logits.shape)}."
        )
    return labels, logits


@operation("nn")
def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None) -> Tensor:
    labels, logits = _matching("sigmoid_cross_entropy_with_logits", labels, logits)
    return kernels.binary_cross_entropy(logits, labels, False)


@operation("nn")
def weighted_cross_entropy_with_logits(labels: Any, logits: Any, pos_weight: Any) -> Tensor:
    labels, logits = _matching("weighted_cross_entropy_with_logits", labels, logits)
    weights = ops.multiply(labels, alike(logits, pos_weight)[1])
    return weights * ops.softplus(-logits) + (1 - labels) * ops.softplus(logits)


@operation("nn")
def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1) -> Tensor:
    logits = tensor(logits)
    return -ops.sum(tensor(labels, logits.dtype) * ops.log_softmax(logits, axis), axis)


@operation("nn")
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any) -> Tensor:
    owner, labels, logits = (
        "sparse_softmax_cross_entropy_with_logits",
        *map(tensor, (labels, logits)),
    )
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"{owner}: got labels of shape {tuple(labels.shape)} for logits of shape "
            f"{tuple(logits.shape)}, expected one class for each row."
        )
    count = logits.shape[-1]
    ids = arguments.checked_ids(ops.ravel(labels), count, owner, "label", "")
    losses = kernels.sparse_cross_entropy(ops.reshape(logits, (-1, count)), ids, False)
    return ops.reshape(losses, tuple(labels.shape))


@operation("nn")
def ctc_loss(
    labels: Any, logits: Any, label_length: Any, logit_length: Any, logits_time_major: bool = True,
    unique: None = None, blank_index: int | None = None,
) -> Tensor:  # fmt: skip
    x = ops.swapaxes(logits, 0, 1) if logits_time_major else tensor(logits)
    return ops.ctc_loss(labels, x, label_length, logit_length, (blank_index or 0) % x.shape[-1])


def _sampled(name: str, loss: Callable[[Tensor, Tensor], Tensor], removes_hits: bool) -> Any:
    def compute(
        weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int,
        num_true: int = 1, sampled_values: Any = None, remove_accidental_hits: bool = removes_hits,
        seed: Any = None,
    ) -> Tensor:  # fmt: skip
        labels, x = ops.cast(labels, "int64"), tensor(inputs)
        others, of_true, of_others = sampled_values or log_uniform_candidate_sampler(
            labels, num_true, num_sampled, True, num_classes, seed
        )
        true = ops.einsum("bd,btd->bt", x, embedding_lookup(weights, labels))
        true = true + ops.take(biases, labels) - ops.log(of_true)
        false = ops.einsum("bd,sd->bs", x, embedding_lookup(weights, others))
        false = false + ops.take(biases, others) - ops.log(of_others)
        if remove_accidental_hits:
            false = ops.where(ops.any(ops.equal(labels[:, :, None], others), 1), -3e38, false)
        targets = ops.concatenate([ops.ones_like(true) / num_true, ops.zeros_like(false)], 1)
        return loss(targets, ops.concatenate([true, false], 1))

    return operation("nn", name)(compute)


nce_loss = _sampled("nce_loss", lambda *x: ops.sum(sigmoid_cross_entropy_with_logits(*x), 1), False)
sampled_softmax_loss = _sampled("sampled_softmax_loss", softmax_cross_entropy_with_logits, True)


@operation("nn")
def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    losses = tensor(per_example_loss)
    if sample_weight is not None:
        weights = tensor(sample_weight, losses.dtype)
        weights = weights[..., 0] if weights.ndim > losses.ndim else weights
        losses = losses * weights[(..., *[None] * (losses.ndim - weights.ndim))]
    count = losses.shape[0] if global_batch_size is None else global_batch_size
    return ops.divide_no_nan(ops.sum(losses), tensor(count, losses.dtype))


@operation("nn")
def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    return ops.sum(tensor(regularization_loss))


__all__ = ["in_top_k", "zero_fraction", *offered_in(globals(), "nn")]
