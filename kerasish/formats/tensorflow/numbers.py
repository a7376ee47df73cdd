"""The operations on numbers that are none of TensorFlow's functions as they are."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from kerasish import ops, random
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import ints
from kerasish.formats.tensorflow.operations import Compute, operation
from kerasish.tensors.convert import as_array, as_tensor

Ints = Sequence[int]


@operation("Select")
def _select(condition: Any, x: Any, y: Any) -> Tensor:
    """A vector of conditions is for the rows."""
    condition, x = as_tensor(condition), as_tensor(x)
    return ops.where(ops.reshape(condition, (*condition.shape, *[1] * x.ndim)[: x.ndim]), x, y)


@operation("Div TruncateDiv")
def _div(x: Any, y: Any) -> Tensor:
    if dtypes.is_float(ops.dtype(x := as_tensor(x))):
        return ops.divide(x, y)
    return ops.floor_divide(x - _mod(x, y), y)


@operation("Mod TruncateMod")
def _mod(x: Any, y: Any) -> Tensor:
    return ops.sign(x) * ops.mod(ops.abs(x), ops.abs(y))


@operation("MulNoNan")
def _multiply_no_nan(x: Any, y: Any) -> Tensor:
    return ops.where(ops.equal(y, 0), ops.zeros_like(x), x) * y


@operation("Rank")
def _rank(x: Any) -> Tensor:
    return as_tensor(x.ndim, "int32")


@operation("OneHot")
def _one_hot(indices: Any, depth: Any, on: Any, off: Any, *, axis: int = -1) -> Tensor:
    hot = ops.equal(ops.expand_dims(indices, -1), ops.arange(ints(depth)))
    return ops.where(ops.moveaxis(hot, -1, axis), on, off)


@operation("Where")
def _where(x: Any) -> Tensor:
    return as_tensor(np.argwhere(as_array(x)), "int64")


@operation("Bitcast")
def _bitcast(x: Any, *, type: str) -> Tensor:
    bits = np.ascontiguousarray(x := as_array(x)).reshape(-1).view(type)
    wider = x.shape[:-1] if bits.size < x.size else (*x.shape, -1)
    return as_tensor(bits.reshape(x.shape if bits.size == x.size else wider), type)


@operation("Bucketize")
def _bucketize(x: Any, *, boundaries: list[float]) -> Tensor:
    return as_tensor(
        np.searchsorted(np.array(boundaries, "float32"), as_array(x), "right"), "int32"
    )


@operation("Bincount DenseBincount")
def _bincount(x: Any, size: Any, weights: Any, *, binary_output: bool = False) -> Tensor:
    ids, size = as_array(x), ints(size)
    rows = np.atleast_2d(ids)
    given = as_array(weights).reshape(rows.shape) if ops.size(weights) else np.ones(rows.shape)
    counts = np.zeros((len(rows), size + 1))
    np.add.at(counts, (np.arange(len(rows))[:, None], np.minimum(rows, size)), given)
    counts = counts[:, :size].reshape(*ids.shape[:-1], size)
    return as_tensor(counts != 0 if binary_output else counts, ops.dtype(weights))


@operation("ReverseSequence")
def _reverse_sequence(x: Any, lengths: Any, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    x = ops.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    steps, ends = np.arange(x.shape[1]), as_array(lengths)[:, None]
    places = np.where(steps < ends, ends - 1 - steps, steps)
    picked = ops.get_item(x, (as_tensor(np.arange(len(places))[:, None]), as_tensor(places)))
    return ops.moveaxis(picked, (0, 1), (batch_dim, seq_dim))


@operation("CheckNumerics")
def _check_numerics(x: Any, *, message: str = "") -> Tensor:
    if not np.isfinite(as_array(x)).all():
        raise ValueError(f"{message}: got a NaN or an infinity.")
    return x


# --- Windows. Their attributes have an item for the batch and one for the channels.


def _layout(data_format: str) -> str:
    return "channels_first" if data_format.startswith("NC") else "channels_last"


def _spatial(values: Ints, data_format: str) -> Any:
    kept = slice(2, None) if data_format.startswith("NC") else slice(1, -1)
    if math.prod(values) != math.prod(values[kept]):
        raise ValueError(f"Got {values}, expected windows within one row and one channel.")
    return tuple(values[kept]) or 1


def _padded(x: Tensor, padding: str, explicit: Ints, fill: float = 0.0) -> tuple[Tensor, str]:
    if padding != "EXPLICIT":
        return x, padding.lower()
    return ops.pad(x, np.reshape(explicit, (-1, 2)).tolist(), "constant", fill), "valid"


def _convolve(
    function: Compute,
    x: Any,
    kernel: Any,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints = (),
    explicit_paddings: Ints = (),
) -> Tensor:
    x, padding = _padded(x, padding, explicit_paddings)
    steps, rates = _spatial(strides, data_format), _spatial(dilations, data_format)
    return function(x, kernel, steps, padding, _layout(data_format), rates)


operation("Conv2D Conv3D")(functools.partial(_convolve, ops.conv))
operation("DepthwiseConv2dNative")(functools.partial(_convolve, ops.depthwise_conv))


@operation("Conv2DBackpropInput Conv3DBackpropInputV2")
def _convolve_back(
    shape: Any,
    kernel: Any,
    x: Any,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints = (),
    explicit_paddings: Ints = (),
) -> Tensor:
    """The whole transposed convolution, cut or filled to `shape`."""
    steps, rates = _spatial(strides, data_format), _spatial(dilations, data_format)
    y = ops.conv_transpose(x, kernel, steps, "valid", None, _layout(data_format), rates)
    first, shape = 2 if data_format.startswith("NC") else 1, ints(shape)
    for i, axis in enumerate(range(first, first + len(steps))):
        size, rate = shape[axis], dilations[axis] if dilations else 1
        reach = (x.shape[axis] - 1) * steps[i] + (kernel.shape[i] - 1) * rate + 1
        start = max(reach - size, 0) // 2 if padding == "SAME" else 0
        start = explicit_paddings[2 * axis] if padding == "EXPLICIT" else start
        if (lacking := start + size - y.shape[axis]) > 0:
            y = ops.pad(y, [(0, lacking * (other == axis)) for other in range(y.ndim)])
        y = ops.get_item(y, (*[slice(None)] * axis, slice(start, start + size)))
    return y


def _pool(
    function: Compute,
    x: Any,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    explicit_paddings: Ints = (),
) -> Tensor:
    x, padding = _padded(x, padding, explicit_paddings, -math.inf)
    window, steps = _spatial(ksize, data_format), _spatial(strides, data_format)
    return function(x, window, steps, padding, _layout(data_format))


operation("MaxPool MaxPool3D")(functools.partial(_pool, ops.max_pool))
operation("AvgPool AvgPool3D")(functools.partial(_pool, ops.average_pool))


@operation("SpaceToBatchND")
def _space_to_batch(x: Any, block: Any, paddings: Any) -> Tensor:
    rank = len(block := ints(block))
    x = ops.pad(x, [(0, 0), *ints(paddings), *[(0, 0)] * (x.ndim - rank - 1)])
    sizes, rest = [x.shape[i] // n for i, n in enumerate(block, 1)], x.shape[rank + 1 :]
    x = ops.reshape(x, (x.shape[0], *np.transpose([sizes, block]).ravel().tolist(), *rest))
    x = ops.moveaxis(x, list(range(2, 2 * rank + 1, 2)), list(range(rank)))
    return ops.reshape(x, (math.prod(x.shape[: rank + 1]), *sizes, *rest))


@operation("BatchToSpaceND")
def _batch_to_space(x: Any, block: Any, crops: Any) -> Tensor:
    rank = len(block := ints(block))
    sizes, rest = [x.shape[i] * n for i, n in enumerate(block, 1)], x.shape[rank + 1 :]
    x = ops.reshape(x, (*block, x.shape[0] // math.prod(block), *x.shape[1:]))
    x = ops.moveaxis(x, list(range(rank)), list(range(2, 2 * rank + 1, 2)))
    kept = (slice(a, size - b) for size, (a, b) in zip(sizes, ints(crops), strict=True))
    return ops.get_item(ops.reshape(x, (x.shape[0], *sizes, *rest)), (slice(None), *kept))


@operation(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def _batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Tensor]:
    axis, kept = 1 if data_format.startswith("NC") else x.ndim - 1, [mean, variance]
    if is_training:
        wide, others = ops.cast(x, ops.dtype(scale)), [i for i in range(x.ndim) if i != axis]
        mean, variance = ops.mean(wide, others), ops.var(wide, others)
        count, share = math.prod(x.shape[i] for i in others), exponential_avg_factor
        new = [mean, variance * (count / max(count - 1, 1))]
        kept = new if share == 1 else [a + (b - a) * share for a, b in zip(kept, new, strict=True)]
    y = ops.batch_normalization(x, mean, variance, axis, offset, scale, epsilon)
    return [ops.cast(y, ops.dtype(x)), *kept, mean, variance, mean]


operation("L2Loss")(lambda x: ops.sum(ops.square(x)) / 2)


@operation("SoftmaxCrossEntropyWithLogits", "loss backprop")
def _cross_entropy(logits: Any, labels: Any) -> list[Tensor]:
    logs = ops.log_softmax(logits)
    return [-ops.sum(ops.multiply(labels, logs), -1), ops.subtract(ops.exp(logs), labels)]


@operation("SparseSoftmaxCrossEntropyWithLogits", "loss backprop")
def _sparse_cross_entropy(logits: Any, labels: Any) -> list[Tensor]:
    logs = ops.log_softmax(logits)
    losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return [losses, ops.exp(logs) - ops.one_hot(labels, logs.shape[-1], dtype=ops.dtype(logs))]


@operation("LRN")
def _local_response(
    x: Any, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    channels = ops.arange(x.shape[-1])
    is_near = ops.abs(ops.expand_dims(channels, 1) - channels) <= depth_radius
    return x / (bias + alpha * ops.matmul(x * x, ops.cast(is_near, ops.dtype(x)))) ** beta


# --- Spectra.


@operation("Complex")
def _complex(real: Any, imag: Any) -> Tensor:
    real, imag = real + ops.zeros_like(imag), imag + ops.zeros_like(real)
    return ops.view_as_complex(ops.stack([real, imag], -1))


operation("Real")(lambda x: ops.real(x))
operation("Imag")(lambda x: ops.imag(x))
operation("ComplexAbs")(lambda x: ops.abs(x))
operation("Angle")(lambda x: ops.arctan2(ops.imag(x), ops.real(x)))
operation("RFFT")(lambda x, length: _complex(*ops.rfft(x, ints(length)[0])))
operation("IRFFT")(lambda x, length: ops.irfft((ops.real(x), ops.imag(x)), ints(length)[0]))


# --- Draws. They have TensorFlow's distributions, but not its numbers.


def _draw(function: Compute, shape: Any, *key: Any, dtype: str = "float32") -> Tensor:
    """A stateless one has a key, which alone decides its numbers."""
    digest = xxhash.xxh32_intdigest(b"".join(as_array(x).tobytes() for x in key))
    return function(tuple(ints(shape)), dtype=dtype, seed=digest >> 1 if key else None)


for _names, _function in {
    "RandomUniform StatelessRandomUniform StatelessRandomUniformV2": random.uniform,
    "RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2": random.normal,
    "TruncatedNormal StatelessTruncatedNormalV2": random.truncated_normal,
}.items():
    operation(_names)(functools.partial(_draw, _function))
operation("StatelessRandomGetKeyCounter", "key counter")(lambda seed: [seed, seed])


@operation("Multinomial")
def _multinomial(logits: Any, count: Any, *, output_dtype: str = "int64") -> Tensor:
    return kernels.cast(random.categorical(logits, ints(count)), output_dtype)
