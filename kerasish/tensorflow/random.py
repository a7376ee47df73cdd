"""`tf.random`. A seed gives a reproducible series, though not the numbers that TensorFlow draws."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kerasish import ops, random
from kerasish.base import dtypes, host_random, seeds
from kerasish.base.types import Tensor
from kerasish.data.dataset.passes import operation_seed
from kerasish.formats.tensorflow.functions import alike, ints, tensor
from kerasish.tensorflow.tensors import moving_strings, namespace, operation
from kerasish.tensors.convert import as_array
from kerasish.tracking import Variable
from kerasish.tracking.walk import StateHolder


def set_seed(seed: int | None) -> None:
    """Restarts every series of draws, and those of initializers and dropout. None picks a seed."""
    seeds.seed_streams(int.from_bytes(os.urandom(7)) if seed is None else int(seed))


def series(seed: Any) -> seeds.Seed:
    """An op's `seed=`: a series, or in a `Dataset` one draw for each element."""
    return seed if isinstance(seed, seeds.Drawn) else operation_seed(ints(seed))


@operation("random")
def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", seed: Any = None
) -> Tensor:
    if dtypes.is_float(dtype):
        return random.uniform(shape, minval, 1 if maxval is None else maxval, dtype, series(seed))
    if maxval is None:
        raise ValueError(f"uniform: got maxval=None, expected a limit for {dtype} draws.")
    return random.randint(shape, minval, maxval, dtype, series(seed))


@operation("random")
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: Any = None
) -> Tensor:
    return random.normal(shape, mean, stddev, dtype, series(seed))


@operation("random")
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: Any = None
) -> Tensor:
    return random.truncated_normal(shape, mean, stddev, dtype, series(seed))


@operation("random")
def categorical(logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return random.categorical(logits, num_samples, dtype or "int64", series(seed))


@operation("random")
@moving_strings
def shuffle(value: Any, seed: Any = None) -> Tensor:
    return random.shuffle(tensor(value), 0, series(seed))


def _on_host(seed: Any) -> np.random.Generator:
    return host_random.generator(seeds.next_seed(series(seed)))


@operation("random")
def gamma(
    shape: Any, alpha: Any, beta: Any = None, dtype: Any = "float32", seed: Any = None
) -> Tensor:
    alpha, rate = alike(tensor(alpha, dtype), 1 if beta is None else beta)
    full = (*ints(shape), *np.broadcast_shapes(alpha.shape, rate.shape))
    return random.gamma(full, alpha, dtype, series(seed)) / rate


@operation("random")
def poisson(shape: Any, lam: Any, dtype: Any = "float32", seed: Any = None) -> Tensor:
    rates = as_array(tensor(lam))
    return tensor(_on_host(seed).poisson(rates, (*ints(shape), *rates.shape)), dtype)


@operation("random")
def log_uniform_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int,
    seed: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """Classes by Zipf's law, and how often the true and the sampled ones are expected to come."""
    if unique and num_sampled > range_max:
        raise ValueError(f"Got num_sampled={num_sampled}, expected at most {range_max} classes.")
    generator, span, tries = _on_host(seed), np.log1p(range_max), 0
    found: list[int] = []
    while len(found) < num_sampled:
        drawn, tries = int(np.expm1(generator.random() * span)) % range_max, tries + 1
        found += [drawn] * (not unique or drawn not in found)

    def expected(classes: Any) -> Tensor:
        share = np.log1p(1 / (classes + 1.0)) / span
        count = share * tries if tries == num_sampled else -np.expm1(tries * np.log1p(-share))
        return tensor(count, "float32")

    return tensor(found, "int64"), expected(as_array(true_classes)), expected(np.array(found))


def _fixed(seed: Any) -> seeds.Drawn:
    """A stateless function's pair of ints, as the seed of one draw."""
    pair = np.asarray(as_array(tensor(seed)), "int64")
    if pair.shape != (2,):
        raise ValueError(f"Got a seed of shape {pair.shape}, expected two ints.")
    return seeds.Drawn(seeds.next_seed(seeds.next_seed(int(pair[0])) + int(pair[1])))


def _stateless(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def draw(shape: Any, seed: Any, *args: Any, **kwargs: Any) -> Tensor:
        return function(shape, *args, **kwargs, seed=_fixed(seed))

    return operation("random", f"stateless_{function.__name__}")(draw)


stateless_uniform, stateless_normal = _stateless(uniform), _stateless(normal)
stateless_truncated_normal = _stateless(truncated_normal)


@operation("random")
def stateless_categorical(logits: Any, num_samples: Any, seed: Any, dtype: Any = "int64") -> Tensor:
    return categorical(logits, num_samples, dtype, _fixed(seed))


@operation("random")
def split(seed: Any, num: int = 2) -> Tensor:
    """`num` new pairs of seeds."""
    return uniform((num, 2), 0, 2**31 - 1, ops.dtype(seed), _fixed(seed))


@operation("random")
def fold_in(seed: Any, data: Any) -> Tensor:
    return split(ops.stack(alike(split(seed, 1)[0, 0], data)), 1)[0]


class Generator(StateHolder, built_in=True):
    """A series of draws of its own, whose `state` a checkpoint keeps.

    Args:
        copy_from: A generator whose state it starts with.
        state: Two ints: a seed, and the number of draws so far. `from_seed` makes them.
        alg: Has no effect: the numbers are the backend's, and not TensorFlow's.

    >>> import kerasish.tensorflow as tf
    >>> first, second = (tf.random.Generator.from_seed(1) for _ in range(2))
    >>> first.normal([3]).tolist() == second.normal([3]).tolist()
    True
    """

    state: Variable

    def __init__(self, copy_from: Self | None = None, state: Any = None, alg: Any = None) -> None:
        state = state if copy_from is None else copy_from.state
        self.state = Variable(state, dtype="int64", trainable=False, name="state")

    @classmethod
    def from_seed(cls, seed: int, alg: Any = None) -> Self:
        """A generator whose draws are the same in every run."""
        return cls(state=[int(seed) % 2**63, 0])

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        """A generator that the operating system seeds."""
        return cls.from_seed(int.from_bytes(os.urandom(7)))

    def reset_from_seed(self, seed: int) -> None:
        """Starts again, as `from_seed(seed)` would."""
        self.state.assign([int(seed) % 2**63, 0])

    def _next(self) -> seeds.Drawn:
        return _fixed(self.state.assign_add([0, 1]))

    def normal(self, shape: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`tf.random.normal`, from this series."""
        return normal(shape, *args, **kwargs, seed=self._next())

    def truncated_normal(self, shape: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`tf.random.truncated_normal`, from this series."""
        return truncated_normal(shape, *args, **kwargs, seed=self._next())

    def uniform(self, shape: Any, *args: Any, **kwargs: Any) -> Tensor:
        """`tf.random.uniform`, from this series."""
        return uniform(shape, *args, **kwargs, seed=self._next())

    def make_seeds(self, count: int = 1) -> Tensor:
        """Seeds for stateless functions, of shape `(2, count)`: a pair in each column."""
        return self.uniform((2, count), 0, 2**62, "int64")

    def split(self, count: int = 1) -> list[Self]:
        """`count` new generators, each seeded from this one."""
        return [type(self).from_seed(self._next()) for _ in range(count)]


_global: list[Generator] = []


def get_global_generator() -> Generator:
    """It is made, without a fixed seed, when it is first asked for."""
    if not _global:
        set_global_generator(Generator.from_non_deterministic_state())
    return _global[0]


def set_global_generator(generator: Generator) -> None:
    """Replaces what `get_global_generator` gives."""
    _global[:] = [generator]


experimental = namespace(
    "random.experimental", Generator=Generator, stateless_split=split, stateless_fold_in=fold_in
)
