"""Random tensors.

Without a seed, each call draws anew from the stream that `utils.set_random_seed` sets. An int seed
gives the same draw every time, and a `SeedGenerator` a reproducible series.
"""

from typing import Any

from kerasish import ops
from kerasish.backend.convert import as_float
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes
from kerasish.base.seeds import Seed, SeedGenerator, next_seed
from kerasish.base.types import DType, Shape, Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import sizes

__all__ = ["SeedGenerator", "dropout", "normal", "uniform"]


def _float_dtype(owner: str, dtype: DType) -> str:
    return checks.choice(owner, "dtype", dtypes.standardize_dtype(dtype), dtypes.FLOATS)


@op
def normal(
    shape: Shape, mean: Any = 0.0, stddev: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    draws = kernels.random_normal(sizes(shape), _float_dtype("normal", dtype), next_seed(seed))
    return ops.add(ops.multiply(draws, stddev), mean)


@op
def uniform(
    shape: Shape, minval: Any = 0.0, maxval: Any = 1.0, dtype: DType = None, seed: Seed = None
) -> Tensor:
    draws = kernels.random_uniform(sizes(shape), _float_dtype("uniform", dtype), next_seed(seed))
    return ops.add(ops.multiply(draws, maxval - minval), minval)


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
            m not in (1, n) for m, n in zip(wanted, full, strict=True)
        ):
            raise checks.refuse("dropout", "noise_shape", noise_shape, f"one that fits {shape}")
        shape = wanted
    return x * kernels.dropout_mask(shape, rate, kernels.dtype(x), next_seed(seed))
