"""Layers that add noise while training, or a penalty."""

import math
from typing import Any, Unpack

from kerasish import ops, random, regularizers
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import LayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Config, DType, Shape, Tensor
from kerasish.layers.core import SameShapeLayer
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_spatial_rank, wrong_shape
from kerasish.ops import windows

__all__ = [
    "ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise",
    "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D",
]  # fmt: skip

_SELU_FLOOR = -1.7580993408473766  # What SELU tends to for very negative inputs.


@family.register
class Dropout(SameShapeLayer, built_in=True):
    """While training, zeroes each element with probability `rate` and scales the rest up.

    What is kept is divided by `1 - rate`, so the mean stays. In inference it changes nothing.

    Args:
        rate: The probability of being dropped: at least 0, and less than 1.
        noise_shape: The shape of the draws. One is shared along each axis where this has 1, and
            None stands for the input's size.

    >>> layer, x = layers.Dropout(0.5), np.ones(100)
    >>> sorted(set(layer(x, training=True).tolist())), set(layer(x).tolist())
    ([0.0, 2.0], {1.0})
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Shape = None,
        seed: int | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.rate = checks.fraction(self, "rate", rate, "To drop 20%, pass rate=0.2.")
        if noise_shape is not None and (
            not isinstance(noise_shape, list | tuple)
            or not all(size is None or checks.is_int(size) and size > 0 for size in noise_shape)
        ):
            raise checks.refuse(
                self, "noise_shape", noise_shape, "a tuple of positive ints and Nones"
            )
        self.noise_shape, self.seed = None if noise_shape is None else tuple(noise_shape), seed
        self.seed_generator = random.SeedGenerator(seed)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        noise = () if self.noise_shape is None else tuple(self.noise_shape)
        sizes = zip(noise[::-1], input_shape[::-1], strict=False)
        if len(noise) > len(input_shape) or any(n and m not in (None, 1, n) for m, n in sizes):
            raise wrong_shape(self, input_shape, f"one that noise_shape={noise} broadcasts to")
        return input_shape

    def _get_noise_shape(self, inputs: Tensor) -> Shape:
        return self.noise_shape

    def _drop(self, x: Tensor) -> Tensor:
        return random.dropout(x, self.rate, self._get_noise_shape(x), self.seed_generator)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = kernels.cast(inputs, self.compute_dtype)
        return self._drop(x) if training and self.rate else x


@family.register
class AlphaDropout(Dropout, built_in=True):
    """A `Dropout` for SELU networks: it keeps a mean of 0 and a variance of 1.

    While training, dropped elements get SELU's lowest value instead of 0, and all are then scaled
    and shifted.

    >>> y = layers.AlphaDropout(0.2)(np.random.normal(size=10000), training=True)
    >>> abs(float(ops.std(y)) - 1) < 0.05
    True
    """

    def _drop(self, x: Tensor) -> Tensor:
        kept = 1 - self.rate
        # Dropped elements go to the floor. Measured from there, that is ordinary dropout.
        y = super()._drop(x - _SELU_FLOOR) + _SELU_FLOOR
        return y * math.sqrt(kept / (1 + self.rate * _SELU_FLOOR**2))


class SpatialDropout(Dropout, built_in=True):
    """A `Dropout` of whole channels, for feature maps whose neighbours are alike.

    Args:
        rate: The probability that a channel is dropped: at least 0, and less than 1.
        noise_shape: Not taken.
    """

    rank: int

    def __init__(
        self,
        rate: float,
        data_format: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        dtype: DType = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, None, seed, name=name, dtype=dtype, **kwargs)
        self.data_format = resolve_data_format(self, data_format)
        self.noise_shape = windows.join_shape(None, (1,) * self.rank, None, self.data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_spatial_rank(self, input_shape, self.rank, self.data_format)
        return input_shape

    def get_config(self) -> Config:
        # Keras's constructors of these layers refuse it.
        return {name: value for name, value in super().get_config().items() if name != "trainable"}


@family.register
class SpatialDropout1D(SpatialDropout, built_in=True):
    """While training, zeroes each channel of a sequence with probability `rate`.

    Shapes: `(batch, steps, channels)` in and out.

    Args:
        data_format: Not taken.

    >>> y = layers.SpatialDropout1D(0.5)(np.ones((1, 2, 8)), training=True)
    >>> y[0, 0].tolist() == y[0, 1].tolist()  # Every step loses the same channels.
    True
    """

    rank = 1

    def __init__(
        self,
        rate: float,
        seed: int | None = None,
        name: str | None = None,
        dtype: DType = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, "channels_last", seed, name, dtype, **kwargs)


@family.register
class SpatialDropout2D(SpatialDropout, built_in=True):
    """While training, zeroes each channel of an image with probability `rate`.

    Neighbouring pixels of a feature map are so alike that dropping single ones does little.

    Shapes: `(batch, height, width, channels)` in and out.

    >>> y = layers.SpatialDropout2D(0.5)(np.ones((1, 4, 4, 8)), training=True)
    >>> y[0, 0, 0].tolist() == y[0, 3, 2].tolist()  # Every pixel loses the same channels.
    True
    """

    rank = 2


@family.register
class SpatialDropout3D(SpatialDropout, built_in=True):
    """While training, zeroes each channel of a volume with probability `rate`.

    Shapes: `(batch, depth, height, width, channels)` in and out.

    >>> y = layers.SpatialDropout3D(0.5)(np.ones((1, 2, 2, 2, 8)), training=True)
    >>> y[0, 0, 0, 0].tolist() == y[0, 1, 1, 1].tolist()
    True
    """

    rank = 3


@family.register
class GaussianNoise(SameShapeLayer, built_in=True):
    """While training, adds normal noise with mean 0 and deviation `stddev`.

    Args:
        stddev: The standard deviation of the noise.

    >>> y = layers.GaussianNoise(0.5)(np.zeros(10000), training=True)
    >>> round(float(ops.std(y)), 1)
    0.5
    """

    def __init__(
        self, stddev: float, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.stddev = checks.number(self, "stddev", stddev)
        self.seed, self.seed_generator = seed, random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        if not training or not self.stddev:
            return x
        return x + random.normal(x.shape, 0.0, self.stddev, self.compute_dtype, self.seed_generator)


@family.register
class GaussianDropout(SameShapeLayer, built_in=True):
    """While training, multiplies by normal noise with mean 1 and variance `rate / (1 - rate)`.

    Args:
        rate: The rate of the `Dropout` whose variance the noise has: at least 0, and less than 1.

    >>> y = layers.GaussianDropout(0.2)(np.ones(10000), training=True)
    >>> round(float(ops.mean(y)), 1), round(float(ops.std(y)), 1)
    (1.0, 0.5)
    """

    def __init__(
        self, rate: float, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.rate = checks.fraction(self, "rate", rate)
        self.seed, self.seed_generator = seed, random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        if not training or not self.rate:
            return x
        deviation = math.sqrt(self.rate / (1 - self.rate))
        return x * random.normal(x.shape, 1.0, deviation, self.compute_dtype, self.seed_generator)


@family.register
class ActivityRegularization(SameShapeLayer, built_in=True):
    """Returns its input `x`, and adds a penalty on it to the loss.

    The penalty is `l1 * sum(abs(x)) + l2 * sum(x**2)` for each sample, averaged over the batch.

    Args:
        l1: The factor of the absolute values, which drives outputs to exactly 0.
        l2: The factor of the squares.

    >>> layer = layers.ActivityRegularization(l1=0.5)
    >>> y = layer(np.array([[1.0, -3.0]]))
    >>> layer.losses[0].tolist()
    2.0
    """

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.l1, self.l2 = checks.number(self, "l1", l1), checks.number(self, "l2", l2)
        self.activity_regularizer = regularizers.L1L2(self.l1, self.l2)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(inputs, self.compute_dtype)
