"""Random tensors.

Without a seed, each call draws anew from the stream that `utils.set_random_seed` sets. An int seed
gives the same draw every time, and a `SeedGenerator` a reproducible series.
"""

import itertools
import math
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.seeds import Seed, SeedGenerator, next_seed
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import DType, Shape, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.graph.tracing import draw, is_tracing
from kerasish.ops.arguments import along, on_axis, one_size, sizes
from kerasish.tensors import batch
from kerasish.tensors.convert import as_float, as_tensor

__all__ = [
    "SeedGenerator", "categorical", "dropout", "normal", "randint", "shuffle", "truncated_normal",
    "uniform",
]  # fmt: skip


def _float_dtype(owner: str, dtype: DType) -> str:
    return checks.choice(owner, "dtype", dtypes.standardize_dtype(dtype), dtypes.FLOATS)


def _scaled(draws: Tensor, scale: Any, shift: Any) -> Tensor:
    return ops.cast(ops.add(ops.multiply(draws, scale), shift), kernels.dtype(draws))


@op
def normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    draws = draw("random_normal", sizes(shape), _float_dtype("normal", dtype), seed=seed)
    return _scaled(draws, stddev, mean)


@op
def truncated_normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """A normal whose draws beyond two standard deviations are made again."""
    shape, dtype = sizes(shape), _float_dtype("truncated_normal", dtype)
    if is_tracing():  # By the inverse of its distribution, in one draw.
        edge = math.erf(math.sqrt(2))
        shares_below = (draw("random_uniform", shape, "float64", seed=seed) * 2 - 1) * edge
        return _scaled(kernels.cast(shares_below.erfinv() * math.sqrt(2), dtype), stddev, mean)

    def make(first: int) -> Tensor:
        seeds = map(next_seed, itertools.count(first))
        draws = kernels.random_normal(shape, dtype, next(seeds))
        while ops.any(outside := ops.greater(ops.abs(draws), 2)):
            draws = kernels.where(outside, kernels.random_normal(shape, dtype, next(seeds)), draws)
        return draws

    return _scaled(batch.draw_for_rows(make, shape, seed), stddev, mean)


@op
def uniform(
    shape: Shape, minval: Any = 0.0, maxval: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    draws = draw("random_uniform", sizes(shape), _float_dtype("uniform", dtype), seed=seed)
    low, high = (as_tensor(bound, kernels.dtype(draws)) for bound in (minval, maxval))
    return _scaled(draws, ops.subtract(high, low), low)


@op
def randint(
    shape: Shape, minval: Any, maxval: Any, dtype: DType = "int32", seed: Seed = None
) -> Tensor:
    """Integers from `minval` up to, and not including, `maxval`."""
    dtype = checks.choice("randint", "dtype", dtypes.standardize_dtype(dtype), dtypes.INTEGERS)
    low, high = as_tensor(minval, "int64"), as_tensor(maxval, "int64")
    least, greatest = dtypes.exact_range(dtype)
    unfit = (
        (high - low <= 0) | (high <= low) | (low < least) | (high - 1 > min(greatest, 2**63 - 1))
    )
    expected = f"expected minval < maxval, with every value between them fitting in {dtype}."
    if not is_dry_run():
        check(
            ~unfit,
            f"randint: {expected}",
            lambda: ValueError(f"randint: got minval={minval} and maxval={maxval}, {expected}"),
        )
    draws = draw("random_uniform", sizes(shape), "float64", seed=seed)
    offsets = ops.minimum(ops.cast(ops.multiply(draws, high - low), "int64"), high - low - 1)
    return ops.cast(ops.add(offsets, low), dtype)


@op
def categorical(logits: Any, num_samples: int, dtype: DType = "int32", seed: Seed = None) -> Tensor:
    """For each row of unnormalised log-probabilities, `num_samples` class indices."""
    logits = as_tensor(logits, "float64")
    if logits.ndim != 2:
        raise ValueError(
            f"categorical: got logits of shape {tuple(logits.shape)}, expected (batch, classes). "
            "For one distribution, pass logits[None]."
        )
    count, classes = logits.shape
    totals = ops.cumsum(kernels.softmax(kernels.stop_gradient(logits), 1), 1)
    fault = "categorical: got a row of logits with a NaN, with inf or all -inf."
    check(ops.isfinite(totals), fault)
    # Row `i`'s cumulative probabilities are moved to run from `i` to `i + 1`: one search does all.
    rows = ops.arange(count, dtype="float64")[:, None]
    edges = ops.ravel(totals / totals[:, -1:] + rows)
    draws = draw("random_uniform", (count, one_size(num_samples)), "float64", seed=seed)
    found = kernels.searchsorted(edges, draws + rows, True) - ops.cast(rows, "int64") * classes
    return ops.cast(ops.minimum(found, classes - 1), dtype)


@op
def shuffle(x: Any, axis: int = 0, seed: Seed = None) -> Tensor:
    """The slices along `axis` in a random order."""
    x, axis = along(as_tensor(x), axis)
    keys = draw("random_uniform", (x.shape[axis],), "float64", seed=seed)
    return on_axis(x, axis, kernels.argsort(keys, 0))


@op
def dropout(inputs: Any, rate: float, noise_shape: Shape = None, seed: Seed = None) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the rest to keep the mean.

    One draw is shared along each axis where `noise_shape` has 1. None there means the full size.
    """
    x, rate = as_float(inputs), checks.fraction("dropout", "rate", rate)
    if not rate:
        return x
    shape = tuple(x.shape)
    if noise_shape is not None:
        full = shape[-len(noise_shape) :] if noise_shape else ()
        wanted = tuple(n if m is None else m for m, n in zip(noise_shape, full, strict=False))
        if len(noise_shape) > x.ndim or any(
            not may_broadcast(m, n) for m, n in zip(wanted, full, strict=True)
        ):
            raise checks.refuse("dropout", "noise_shape", noise_shape, f"one that fits {shape}")
        shape = wanted
    return x * draw("dropout_mask", shape, rate, kernels.dtype(x), seed=seed)
