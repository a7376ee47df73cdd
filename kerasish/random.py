"""Random tensors.

Without a seed, each call draws anew from the stream that `utils.set_random_seed` sets. An int seed
gives the same draw every time, and a `SeedGenerator` a reproducible series.
"""

import itertools
import math
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, host_random
from kerasish.base.seeds import Seed, SeedGenerator, next_seed
from kerasish.base.shapes import TensorShape
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import DType, Shape, Tensor
from kerasish.base.value_checks import check
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.graph.tracing import draw, is_tracing, kept_whole
from kerasish.ops.arguments import along, on_axis, one_size, sizes
from kerasish.tensors import batch
from kerasish.tensors.convert import as_array, as_float, as_tensor
from kerasish.tracking.variable import HostScalar

__all__ = [
    "SeedGenerator", "beta", "binomial", "categorical", "dropout", "gamma", "normal", "randint",
    "shuffle", "truncated_normal", "uniform",
]  # fmt: skip

_PROPOSALS = 7  # Each is accepted more than 95 times in 100, so all fail for under 1 draw in 1e9.


class SeedState(HostScalar):
    """`SeedGenerator.state`. It reads and writes the generator's own seed and count of draws."""

    def __init__(self, stream: SeedGenerator) -> None:
        self.stream = stream
        super().__init__(0, "int64", "seed_generator_state")
        self.shape = TensorShape((2,))

    @property
    def number(self) -> Any:
        words = [(self.stream.seed or 0) % 2**64, self.stream.draws]
        return np.array(words, "uint64").view("int64")

    @number.setter
    def number(self, words: Any) -> None:
        if np.ndim(words):
            self.stream.seed, self.stream.draws = map(int, words)

    @property
    def storage(self) -> Tensor:
        if is_tracing():
            raise ValueError(
                "A traced or compiled function cannot use a SeedGenerator's state. Pass the "
                "generator itself as seed=, and read or assign its state outside."
            )
        return as_tensor(self.number, "int64")

    def overwrite(self, value: Tensor) -> None:
        self.number = kernels.to_numpy(value)


def _float_dtype(owner: str, dtype: DType) -> str:
    return checks.choice(owner, "dtype", dtypes.standardize_dtype(dtype), dtypes.FLOATS)


def _scaled(draws: Tensor, scale: Any, shift: Any) -> Tensor:
    return ops.cast(ops.add(ops.multiply(draws, scale), shift), kernels.dtype(draws))


@op
def normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """Draws from the normal distribution. `mean` and `stddev` may be tensors, and get gradients.

    >>> first, second = (kerasish.random.normal((3,), seed=1) for _ in range(2))
    >>> first.tolist() == second.tolist()
    True
    """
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
    """Floats drawn evenly between `minval` and `maxval`, which may be tensors."""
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


def _parameter(owner: str, name: str, value: Any, shape: Shape, most: float = math.inf) -> Tensor:
    """Not negative, with a float64 for each draw. Draws have no gradient."""
    x = kernels.stop_gradient(as_tensor(value, "float64"))
    if not is_dry_run():
        fits = ops.isfinite(x) & (x >= 0) & (x <= most)
        check(fits, f"{owner}: expected {name} to be finite, and from 0 to {most:g}.")
    return ops.broadcast_to(x, shape)


def _log_gamma(alpha: Tensor, seed: Seed) -> Tensor:
    """The logarithms of gamma draws, by the method of Marsaglia and Tsang.

    A fixed number of proposals in one draw lets it be traced and compiled.
    """
    draws = draw("random_uniform", (*alpha.shape, 2 * _PROPOSALS + 1), "float64", seed=seed)
    draws = kernels.clip(draws, 2.0**-53, None)
    normals = math.sqrt(2) * ops.erfinv(2 * draws[..., :_PROPOSALS] - 1)
    d = alpha[..., None] + 2 / 3  # For `alpha + 1`, since the method needs at least 1.
    v = ops.maximum((1 + normals / ops.sqrt(9 * d)) ** 3, 1e-300)
    accepted = ops.log(draws[..., _PROPOSALS:-1]) < normals**2 / 2 + d * (1 - v + ops.log(v))
    first = ops.argmax(accepted, -1, keepdims=True)
    chosen = ops.take_along_axis(ops.where(accepted, v, 1) * d, first, -1)[..., 0]
    return ops.add(ops.log(chosen), ops.divide(ops.log(draws[..., -1]), alpha))


@op
def gamma(shape: Shape, alpha: Any, dtype: DType = None, seed: Seed = None) -> Tensor:
    """From the gamma distribution of scale 1. `alpha` broadcasts to `shape`."""
    logarithms = _log_gamma(_parameter("gamma", "alpha", alpha, shape), seed)
    return ops.cast(ops.exp(logarithms), _float_dtype("gamma", dtype))


@op
def beta(shape: Shape, alpha: Any, beta: Any, dtype: DType = None, seed: Seed = None) -> Tensor:
    """From the beta distribution. `alpha` and `beta` broadcast to `shape`."""
    both = [_parameter("beta", "alpha", alpha, shape), _parameter("beta", "beta", beta, shape)]
    if not is_dry_run():
        check(ops.add(*both) > 0, "beta: got 0 as both alpha and beta, expected more.")
    a, b = ops.unstack(_log_gamma(ops.stack(both, -1), seed), axis=-1)
    return ops.cast(kernels.unary("sigmoid", ops.subtract(a, b)), _float_dtype("beta", dtype))


@kept_whole("binomial")
def _successes(counts: Tensor, probabilities: Tensor, key: Tensor) -> Tensor:
    generator = host_random.generator(int(np.nan_to_num(as_array(key)) * 2**53))
    drawn = generator.binomial(as_array(counts).astype("int64"), as_array(probabilities))
    return as_tensor(drawn, "int64")


@op
def binomial(
    shape: Shape, counts: Any, probabilities: Any, dtype: DType = None, seed: Seed = None
) -> Tensor:
    """The successes among `counts` trials. Both broadcast to `shape`. It draws on the host."""
    trials = _parameter("binomial", "counts", counts, shape)
    chances = _parameter("binomial", "probabilities", probabilities, shape, 1)
    check(ops.equal(trials, ops.floor(trials)), "binomial: expected whole numbers as counts.")
    key = draw("random_uniform", sizes(shape)[:1], "float64", seed=seed)
    return ops.cast(_successes(trials, chances, ops.mean(key)), dtypes.standardize_dtype(dtype))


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
    x, rate = as_float(inputs), checks.number("dropout", "rate", rate, 0, 1)
    if rate in (0, 1):
        return ops.where(False, x, 0) if rate else x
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
