"""Neural network kernels."""

import itertools
from collections.abc import Iterator

import numpy as np

from kerasish.backend.interface import Padding, Sizes
from kerasish.backend.numpy.arithmetic import matmul, reduce


def linear(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    y = matmul(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], kernel.shape[1])
    return y if bias is None else y + bias


def _taps(
    x: np.ndarray, window: Sizes, strides: Sizes, dilation: Sizes
) -> Iterator[tuple[Sizes, np.ndarray]]:
    """For each place in the window, the view of `x` that it sees as the window slides."""
    for place in itertools.product(*map(range, window)):
        axes = zip(place, x.shape[1:], window, strides, dilation, strict=False)
        key = [slice(i * d, size - (w - 1 - i) * d, step) for i, size, w, step, d in axes]
        yield place, x[:, *key]


def conv(
    x: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray | None,
    strides: Sizes,
    padding: Padding,
    dilation: Sizes,
) -> np.ndarray:
    *window, depth, filters = kernel.shape
    groups = x.shape[-1] // depth
    x = np.pad(x, [(0, 0), *padding, (0, 0)])

    def product(seen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if groups == 1:
            return linear(seen, weights, None)
        if depth == 1:
            return (seen if groups == filters else seen.repeat(filters // groups, -1)) * weights[0]
        seen = seen.reshape(*seen.shape[:-1], groups, depth)
        y = np.einsum("...gc,cgf->...gf", seen, weights.reshape(depth, groups, -1))
        return y.reshape(*y.shape[:-2], filters)

    taps = _taps(x, tuple(window), strides, dilation)
    y = np.asarray(sum(product(seen, kernel[place]) for place, seen in taps))
    return y if bias is None else y + bias


def conv_transpose(
    x: np.ndarray, kernel: np.ndarray, strides: Sizes, dilation: Sizes
) -> np.ndarray:
    window = kernel.shape[:-2]
    axes = zip(x.shape[1:-1], window, strides, dilation, strict=True)
    sizes = [(size - 1) * step + (w - 1) * d + 1 for size, w, step, d in axes]
    y = np.zeros((len(x), *sizes, kernel.shape[-2]), x.dtype)
    for place, seen in _taps(y, window, strides, dilation):
        seen += linear(x, kernel[place].T, None)
    return y


def average_pool(x: np.ndarray, window: Sizes, strides: Sizes) -> np.ndarray:
    views = [seen for _, seen in _taps(x, window, strides, (1,) * len(window))]
    return np.asarray(sum(views)) / len(views)


def layer_norm(
    x: np.ndarray, scale: np.ndarray | None, offset: np.ndarray | None, epsilon: float
) -> np.ndarray:
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    y = y if scale is None else y * scale
    return y if offset is None else y + offset


def max_pool(x: np.ndarray, window: Sizes, strides: Sizes) -> np.ndarray:
    first, *rest = (seen for _, seen in _taps(x, window, strides, (1,) * len(window)))
    y = first.copy()
    for seen in rest:
        np.maximum(y, seen, out=y)
    return y


def batch_norm(
    x: np.ndarray, scale: np.ndarray | None, offset: np.ndarray | None, epsilon: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    axes = tuple(range(x.ndim - 1))
    mean = reduce("mean", x, axes, False)
    variance = reduce("mean", np.square(x - mean), axes, False)
    y = (x - mean) / np.sqrt(variance + epsilon)
    y = y if scale is None else y * scale
    return y if offset is None else y + offset, mean, variance


def relu_in_place(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0, out=x)


def log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        shifted = x - x.max(axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x: np.ndarray, axis: int) -> np.ndarray:
    return np.exp(log_softmax(x, axis))


def binary_cross_entropy(logits: np.ndarray, targets: np.ndarray, mean: bool) -> np.ndarray:
    with np.errstate(all="ignore"):
        losses = np.maximum(logits, 0) - logits * targets + np.log1p(np.exp(-np.abs(logits)))
    return np.asarray(losses.mean() if mean else losses)


def sparse_cross_entropy(logits: np.ndarray, labels: np.ndarray, mean: bool) -> np.ndarray:
    losses = -log_softmax(logits, 1)[np.arange(len(labels)), labels]
    return np.asarray(losses.mean() if mean else losses)
