"""Arithmetic and shapes, where Keras 2's name, default or meaning differs from that in `ops`."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasish import ops, random
from kerasish.base import dtypes
from kerasish.base.seeds import Seed, stream_for
from kerasish.base.types import Axes, DType, Shape, Tensor
from kerasish.graph.op import op
from kerasish.graph.symbol import is_symbol
from kerasish.ops import (
    abs,
    all,
    any,
    cast,
    cos,
    dtype,
    equal,
    exp,
    greater,
    greater_equal,
    is_tensor,
    less,
    less_equal,
    log,
    logsumexp,
    max,
    maximum,
    mean,
    min,
    minimum,
    ndim,
    not_equal,
    ones_like,
    prod,
    round,
    sign,
    sin,
    square,
    stack,
    std,
    stop_gradient,
    sum,
    transpose,
    var,
    zeros_like,
)  # fmt: skip
from kerasish.tensors.convert import as_tensor

__all__ = [
    "abs", "all", "any", "arange", "argmax", "argmin", "batch_dot", "batch_flatten", "cast",
    "cast_to_floatx", "clip", "concatenate", "constant", "cos", "cumprod", "cumsum", "dot", "dtype",
    "equal", "exp", "expand_dims", "flatten", "gather", "greater", "greater_equal", "identity",
    "int_shape", "is_tensor", "l2_normalize", "less", "less_equal", "log", "logsumexp", "map_fn",
    "max", "maximum", "mean", "min", "minimum", "ndim", "not_equal", "one_hot", "ones_like",
    "permute_dimensions", "pow", "prod", "random_bernoulli", "random_binomial", "random_normal",
    "random_uniform", "repeat", "repeat_elements", "reshape", "reverse", "round", "shape", "sign",
    "sin", "slice", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient", "sum", "switch",
    "tile", "transpose", "truncated_normal", "var", "zeros_like",
]  # fmt: skip


def int_shape(x: Any) -> tuple:
    """A tuple of ints, with None for a free size of a symbolic tensor."""
    return ops.shape(x)


@op
def _shape_as_tensor(x: Any) -> Tensor:
    return as_tensor(list(x.shape))


def shape(x: Any) -> Any:
    """A tuple of ints. For a symbolic tensor, a symbolic vector."""
    if not is_symbol(x):
        return ops.shape(x)
    sizes = _shape_as_tensor(x)
    sizes.holds_sizes = True
    return sizes


def constant(
    value: Any, dtype: DType = None, shape: Shape = None, name: str | None = None
) -> Tensor:
    """`value` as a tensor, by default of `floatx()`. It fills `shape`, or is reshaped to it."""
    x = ops.convert_to_tensor(value, dtypes.standardize_dtype(dtype))
    if shape is None:
        return x
    return ops.reshape(x, shape) if x.ndim else ops.full(shape, x, ops.dtype(x))


def cast_to_floatx(x: Any) -> Any:
    """`x` in `floatx()`: a tensor for a tensor or variable, and a NumPy array for anything else."""
    is_tensor = hasattr(x, "shape") and not isinstance(x, np.ndarray | np.generic)
    return ops.cast(x, dtypes.floatx()) if is_tensor else np.asarray(x, dtypes.floatx())


def identity(x: Any, name: str | None = None) -> Tensor:
    """A copy of `x`, through which gradients flow."""
    return ops.copy(x)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: DType = "int32") -> Tensor:
    """`ops.arange`, but as int32 by default, even from floats."""
    return ops.cast(ops.arange(start, stop, step), dtype)


def sqrt(x: Any) -> Tensor:
    """The square root, which is 0 where `x` is negative."""
    return ops.sqrt(ops.maximum(x, 0))


def pow(x: Any, a: Any) -> Tensor:
    """`x ** a`, for each element."""
    return ops.power(x, a)


def clip(x: Any, min_value: Any, max_value: Any) -> Tensor:
    """`x` kept between the two bounds. A bound may be None."""
    return ops.clip(x, min_value, max_value)


def argmax(x: Any, axis: int = -1) -> Tensor:
    """The int64 index of the greatest value along `axis`, by default the last."""
    return ops.cast(ops.argmax(x, axis), "int64")


def argmin(x: Any, axis: int = -1) -> Tensor:
    """The int64 index of the least value along `axis`, by default the last."""
    return ops.cast(ops.argmin(x, axis), "int64")


def cumsum(x: Any, axis: int = 0) -> Tensor:
    """The running sum along `axis`, by default the first."""
    return ops.cumsum(x, axis)


def cumprod(x: Any, axis: int = 0) -> Tensor:
    """The running product along `axis`, by default the first."""
    return ops.cumprod(x, axis)


@op
def l2_normalize(x: Any, axis: Axes = None) -> Tensor:
    """`x` divided by its Euclidean length over `axis`, or over everything. Zeros stay zeros."""
    return ops.multiply(x, ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis, True), 1e-12)))


def dot(x: Any, y: Any) -> Tensor:
    """Over the last axis of `x` and the second to last of `y`, as in NumPy."""
    return ops.dot(x, y)


@op
def batch_dot(x: Any, y: Any, axes: int | Sequence[int] | None = None) -> Tensor:
    """For each sample, sums products over one axis of `x` and one of `y`."""
    x, y = as_tensor(x), as_tensor(y)
    if axes is None:
        axes = x.ndim - 1, builtins.max(y.ndim - 2, 1)
    a, b = (axes, axes) if isinstance(axes, int) else axes
    a, b = a % x.ndim, b % y.ndim
    if not a or not b or x.shape[a] != y.shape[b] or len(x) != len(y):
        raise ValueError(
            f"batch_dot: got shapes {tuple(x.shape)} and {tuple(y.shape)} with axes={axes}, "
            "expected equal batch sizes and equal sizes at those axes, neither of which may be 0."
        )
    x, y = ops.moveaxis(x, a, -1), ops.moveaxis(y, b, 1)
    rows, size = len(x), x.shape[-1]
    product = ops.matmul(ops.reshape(x, (rows, -1, size)), ops.reshape(y, (rows, size, -1)))
    return ops.reshape(product, (rows, *((*x.shape[1:-1], *y.shape[2:]) or (1,))))


def concatenate(tensors: Sequence[Any], axis: int = -1) -> Tensor:
    """Joins tensors along `axis`, by default the last."""
    return ops.concatenate(tensors, axis)


def reshape(x: Any, shape: Shape) -> Tensor:
    """The same elements in a new shape. One size may be -1, for the rest."""
    return ops.reshape(x, shape)


def flatten(x: Any) -> Tensor:
    """All elements as one vector, those of the batch axis too."""
    return ops.reshape(x, (-1,))


@op
def batch_flatten(x: Any) -> Tensor:
    """Each sample as one vector: `(batch, ...)` to `(batch, features)`."""
    return ops.reshape(x, (ops.shape(x)[0], -1))


def expand_dims(x: Any, axis: int = -1) -> Tensor:
    """Adds an axis of size 1, by default at the end."""
    return ops.expand_dims(x, axis)


def squeeze(x: Any, axis: int) -> Tensor:
    """Removes `axis`, which must have size 1."""
    return ops.squeeze(x, axis)


def permute_dimensions(x: Any, pattern: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `pattern[i]` of `x`."""
    return ops.transpose(x, pattern)


def repeat(x: Any, n: int) -> Tensor:
    """`(batch, features)` to `(batch, n, features)`."""
    return ops.repeat(ops.expand_dims(x, 1), n, 1)


def repeat_elements(x: Any, rep: int, axis: int) -> Tensor:
    """Each slice along `axis`, `rep` times in a row."""
    return ops.repeat(x, rep, axis)


def tile(x: Any, n: int | Sequence[int]) -> Tensor:
    """Whole copies of `x` side by side, with a count in `n` for each of the last axes."""
    return ops.tile(x, n)


def reverse(x: Any, axes: Axes) -> Tensor:
    """Reverses the order along one axis or several."""
    return ops.flip(x, axes)


def slice(x: Any, start: Sequence[int], size: Sequence[int]) -> Tensor:
    """A size of -1 takes the rest of its axis."""
    return ops.slice(x, start, size)


def gather(reference: Any, indices: Any) -> Tensor:
    """The rows of `reference` at `indices`."""
    return ops.take(reference, indices, 0)


def one_hot(indices: Any, num_classes: int) -> Tensor:
    """Each index as a vector of floats with a 1 at that place, on a new last axis."""
    return ops.one_hot(indices, num_classes)


@op
def switch(condition: Any, then_expression: Any, else_expression: Any) -> Tensor:
    """The condition goes with the leading axes. Either branch may be a function."""
    condition, branches = as_tensor(condition, "bool"), (then_expression, else_expression)
    if not condition.ndim:
        taken = branches[0 if condition else 1]
        return as_tensor(taken() if callable(taken) else taken)
    a, b = (branch() if callable(branch) else branch for branch in branches)
    missing = builtins.max(ops.ndim(a), ops.ndim(b)) - condition.ndim
    return ops.where(ops.reshape(condition, (*condition.shape, *(1,) * missing)), a, b)


@op
def map_fn(
    fn: Callable[[Any], Any], elems: Any, name: str | None = None, dtype: DType = None
) -> Tensor:
    """Stacks `fn` of each row, or of each tuple of rows."""
    rows = zip(*elems, strict=True) if isinstance(elems, list | tuple) else as_tensor(elems)
    return as_tensor(ops.stack([fn(row) for row in rows]), dtype)


def random_normal(
    shape: Shape, mean: float = 0.0, stddev: float = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """Draws from the normal distribution. As in Keras 2, an int seed starts a series of draws."""
    return random.normal(shape, mean, stddev, dtype, stream_for(seed))


def truncated_normal(
    shape: Shape, mean: float = 0.0, stddev: float = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """Normal draws within two standard deviations. An int seed starts a series of draws."""
    return random.truncated_normal(shape, mean, stddev, dtype, stream_for(seed))


def random_uniform(
    shape: Shape, minval: float = 0.0, maxval: float = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """Even draws from `minval` to below `maxval`, floats or ints. An int seed starts a series."""
    dtype = dtypes.standardize_dtype(dtype)
    if dtype in dtypes.INTEGERS:
        return random.randint(shape, minval, maxval, dtype, stream_for(seed))
    return random.uniform(shape, minval, maxval, dtype, stream_for(seed))


def random_bernoulli(
    shape: Shape, p: float = 0.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """1 with probability `p`, else 0. An int seed starts a series of draws."""
    return ops.cast(random_uniform(shape, seed=seed) < p, dtype)


random_binomial = random_bernoulli
