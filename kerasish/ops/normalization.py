"""Functions that bring values to a standard scale."""

import math
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, settings
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Axes, Tensor
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions, shaping
from kerasish.ops.arguments import one_axis, some_axes
from kerasish.tensors.convert import as_float, as_tensor

__all__ = ["batch_normalization", "layer_normalization", "normalize", "rms_normalization"]


def _widened(x: Any) -> tuple[Tensor, str]:
    """`x` in at least float32, and the dtype to go back to."""
    x = as_float(x)
    dtype = kernels.dtype(x)
    return kernels.cast(x, dtypes.promote(dtype, "float32")), dtype


def _parameter(owner: str, name: str, value: Any, x: Tensor, axes: list[int]) -> Tensor:
    """A number for each place along `axes` of `x`, shaped to broadcast against it."""
    value = as_tensor(value, kernels.dtype(x))
    wanted = tuple(x.shape[axis] for axis in axes)
    if [n for n in value.shape if n != 1] != [n for n in wanted if n != 1]:
        if len(axes) < value.ndim <= x.ndim and all(
            map(may_broadcast, value.shape[::-1], x.shape[::-1])
        ):
            return value  # It varies along other axes too.
        if math.prod(value.shape) == 1:
            return kernels.reshape(value, ())
        raise ValueError(f"{owner}: got {name} of shape {tuple(value.shape)}, expected {wanted}.")
    return kernels.reshape(value, tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))


@op
def normalize(x: Any, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    """`x` divided by its norm along `axis`, or by `epsilon` where that is greater."""
    order = checks.integer("normalize", "order", order)
    epsilon = settings.epsilon() if epsilon is None else epsilon
    x, dtype = _widened(x)
    x = x if x.ndim else shaping.ravel(x)
    powers = elementwise.square(x) if order == 2 else elementwise.power(abs(x), order)
    norms = elementwise.root(reductions.sum(powers, axis, keepdims=True), order)
    return kernels.cast(elementwise.divide(x, kernels.clip(norms, epsilon, None)), dtype)


@op
def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`, with vectors along `axis`."""
    x, dtype = _widened(x)

    def vector(name: str, value: Any) -> Tensor:
        return _parameter("batch_normalization", name, value, x, [one_axis(axis, x.ndim)])

    factor = elementwise.rsqrt(elementwise.add(vector("variance", variance), epsilon))
    factor = factor if scale is None else factor * vector("scale", scale)
    y = (x - vector("mean", mean)) * factor
    return kernels.cast(y if offset is None else y + vector("offset", offset), dtype)


@op
def layer_normalization(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    axis: Axes = -1,
    epsilon: float | None = None,
    *,
    rms_scaling: bool = False,
) -> Tensor:
    """To mean 0 and variance 1 over `axis`, then times `gamma` plus `beta`.

    `rms_scaling` only divides by the standard deviation, as Keras does. See `rms_normalization`.
    """
    owner = "layer_normalization"
    epsilon = settings.epsilon() if epsilon is None else epsilon
    x, dtype = _widened(x)
    axes = sorted(some_axes(axis, x.ndim))
    if rms_scaling:
        y, beta = x * elementwise.rsqrt(reductions.var(x, axes, True) + epsilon), None
    elif axes == [x.ndim - 1]:
        y = kernels.layer_norm(x, None, None, epsilon)
    else:
        mean, variance = reductions.moments(x, axes, keepdims=True)
        y = (x - mean) * elementwise.rsqrt(variance + epsilon)
    y = y if gamma is None else y * _parameter(owner, "gamma", gamma, x, axes)
    return kernels.cast(y if beta is None else y + _parameter(owner, "beta", beta, x, axes), dtype)


@op
def rms_normalization(
    x: Any, scale: Any = None, axis: Axes = -1, epsilon: float | None = None
) -> Tensor:
    """`x` divided by its root mean square over `axis`, then times `scale`."""
    epsilon = settings.epsilon() if epsilon is None else epsilon
    x, dtype = _widened(x)
    x = x if x.ndim else shaping.ravel(x)
    axes = sorted(some_axes(axis, x.ndim))
    y = x * elementwise.rsqrt(reductions.mean(x * x, axes, True) + epsilon)
    y = y if scale is None else y * _parameter("rms_normalization", "scale", scale, x, axes)
    return kernels.cast(y, dtype)
