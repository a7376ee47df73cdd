"""Normalisation by the statistics of the batch."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

from kerasish import initializers, ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, sizes
from kerasish.base.context import context
from kerasish.base.options import LayerOptions
from kerasish.base.types import Identifier, Shape, Tensor
from kerasish.layers.layer import family
from kerasish.layers.masking import masked_moments, spread
from kerasish.layers.normalization import AffineNormalization
from kerasish.ops.journal import once
from kerasish.tensors import batch
from kerasish.tracking.variable import Variable, read

__all__ = ["BatchNormalization"]


@family.register
class BatchNormalization(AffineNormalization, built_in=True):
    """Scales each feature to mean 0 and variance 1, then by a learned `gamma` and `beta`.

    Training uses the batch's statistics and updates moving ones. Inference uses the moving ones,
    and so does a frozen layer. Masked steps are left out of the statistics.

    Args:
        axis: Where the features are. The statistics are taken over all other axes.
        momentum: The share of the moving statistics that an update keeps.
        center: Whether to learn the offset `beta`.
        scale: Whether to learn the factor `gamma`.
        moving_mean_initializer: Gives the moving mean its first values: a name or an `Initializer`.
        moving_variance_initializer: Gives the moving variance its first values: a name or an
            `Initializer`.
        renorm: Batch renormalisation. Training corrects its result `y` to `y * r + d`, which is
            what a second pair of moving statistics would give, with `r` and `d` held constant.
        renorm_clipping: For `renorm`, the bounds of `r` and `d`: a dict of "rmin", "rmax" and
            "dmax".
        renorm_momentum: For `renorm`, the `momentum` of the second pair of moving statistics.
        synchronized: Has no effect: several processes always use the whole batch's statistics.

    >>> layer = layers.BatchNormalization(momentum=0.5, epsilon=0.0)
    >>> layer(np.array([[1.0], [3.0]]), training=True).tolist()
    [[-1.0], [1.0]]
    >>> layer.moving_mean.numpy().tolist()  # Halfway from 0 to the batch's 2.
    [1.0]
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Identifier = "zeros",
        gamma_initializer: Identifier = "ones",
        moving_mean_initializer: Identifier = "zeros",
        moving_variance_initializer: Identifier = "ones",
        beta_regularizer: Identifier = None,
        gamma_regularizer: Identifier = None,
        beta_constraint: Identifier = None,
        gamma_constraint: Identifier = None,
        renorm: bool = False,
        renorm_clipping: Mapping[str, float] | None = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(
            epsilon, center, scale, beta_initializer, gamma_initializer, beta_regularizer,
            gamma_regularizer, beta_constraint, gamma_constraint, **kwargs,
        )  # fmt: skip
        self.axis = checks.integer(self, "axis", axis, least=None)
        self.momentum = checks.number(self, "momentum", momentum, most=1.0)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.renorm, self.renorm_clipping = renorm, self._checked_clipping(renorm_clipping)
        self.renorm_momentum = checks.number(self, "renorm_momentum", renorm_momentum, most=1.0)

    def _checked_clipping(self, clipping: Any) -> dict[str, float] | None:
        if clipping is None:
            return None
        if not isinstance(clipping, Mapping) or not clipping.keys() <= {"rmin", "rmax", "dmax"}:
            raise checks.refuse(self, "renorm_clipping", clipping, "a dict of rmin, rmax and dmax")
        bounds = {k: checks.number(self, k, v) for k, v in clipping.items() if v is not None}
        if bounds.get("rmin", 0) > bounds.get("rmax", math.inf):
            raise checks.refuse(self, "renorm_clipping", clipping, "rmin <= rmax")
        return bounds

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)

        def statistic(name: str, initializer: Any) -> Variable:
            return self.add_weight(self._built_sizes, initializer, trainable=False, name=name)

        self.moving_mean = statistic("moving_mean", self.moving_mean_initializer)
        self.moving_variance = statistic("moving_variance", self.moving_variance_initializer)
        if self.renorm:
            deviation = ops.convert_to_numpy(self.moving_variance) ** 0.5
            self.moving_stddev = statistic("moving_stddev", deviation)
            self.renorm_mean = statistic("renorm_mean", ops.convert_to_numpy(self.moving_mean))
            self.renorm_stddev = statistic("renorm_stddev", deviation)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        x = ops.cast(inputs, self._kerasish_inner_dtype)
        moved = self.axis % x.ndim != x.ndim - 1
        x = ops.moveaxis(x, self.axis, -1) if moved else x
        running = context.call
        frozen = not once("trainable", lambda: self.trainable) or (
            running is not None and running.frozen
        )
        if not training or frozen or sizes.is_empty(x):
            # A copy, since a later update in this step must not change what the gradient needs.
            y = self._normalize(x, ops.copy(self.moving_mean), self.moving_variance.value)
        elif mask is None:
            y = self._train(x, None)
        else:
            y = self._train(x, ops.moveaxis(spread(self, mask, inputs), self.axis, -1))
        return ops.moveaxis(y, -1, self.axis) if moved else y

    def _normalize(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        factor = ops.rsqrt(variance + self.epsilon)
        y = (x - mean) * (factor if self.gamma is None else factor * self.gamma.value)
        return y if self.beta is None else y + self.beta.value

    def _train(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if batch.is_divided():
            mean, variance, _ = moments_over_batch(x, mask)
            y = self._normalize(x, mean, variance)
        elif mask is None:
            weights = read(self.gamma), read(self.beta)
            y, mean, variance = kernels.batch_norm(x, *weights, self.epsilon)
        else:
            moments = masked_moments(x, mask, tuple(range(x.ndim - 1)))
            mean, variance = (ops.reshape(moment, -1) for moment in moments)
            y = self._normalize(x, mean, variance)
        mean, variance = kernels.stop_gradient(mean), kernels.stop_gradient(variance)
        # A hand-written loop has nothing that would undo a NaN, so none gets in.
        sound = ops.isfinite(variance + mean)
        if self.renorm:
            y = self._renormalize(y, mean, ops.sqrt(variance + self.epsilon), sound)
        else:
            _follow(self.moving_variance, variance, self.momentum, sound)
        _follow(self.moving_mean, mean, self.momentum, sound)
        return y

    def _renormalize(self, y: Tensor, mean: Tensor, deviation: Tensor, sound: Tensor) -> Tensor:
        bounds = self.renorm_clipping or {}
        unit = ops.maximum(ops.stop_gradient(self.renorm_stddev), math.sqrt(self.epsilon))
        r = ops.clip(deviation / unit, bounds.get("rmin"), bounds.get("rmax"))
        dmax = bounds.get("dmax", math.inf)
        d = ops.clip((mean - ops.stop_gradient(self.renorm_mean)) / unit, -dmax, dmax)
        _follow(self.renorm_mean, mean, self.renorm_momentum, sound)
        _follow(self.renorm_stddev, deviation, self.renorm_momentum, sound)
        _follow(self.moving_stddev, deviation, self.momentum, sound)
        squared = ops.square(ops.stop_gradient(self.moving_stddev))
        self.moving_variance.assign(ops.relu(squared - self.epsilon))
        # The corrections belong before `gamma` and `beta`, which `y` already has.
        shift = d if self.gamma is None else d * self.gamma.value
        return y * r + (shift if self.beta is None else shift + (1 - r) * self.beta.value)


def moments_over_batch(x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Each feature's mean, variance and count over the rows of all processes."""
    axes, dtype = tuple(range(x.ndim - 1)), kernels.dtype(x)
    x = x if dtype == "float64" else ops.cast(x, "float32")
    if mask is None:
        count = ops.full(x.shape[-1:], math.prod(x.shape[:-1]), "int64")
    else:
        x, count = ops.where(mask, x, 0), ops.sum(ops.broadcast_to(mask, x.shape), axes)

    def totals(*parts: Tensor) -> Tensor:
        sums = kernels.stack([ops.cast(part, "float64") for part in parts])
        return batch.sum_over_batch("BatchNormalization", sums)

    # Squares about 0 would drown a small variance, so they are taken about the mean.
    count, total = totals(count, ops.sum(kernels.stop_gradient(x), axes))
    centre = ops.cast(total / ops.maximum(count, 1), kernels.dtype(x))
    offsets = x - centre if mask is None else ops.where(mask, x - centre, 0)
    sums = totals(ops.sum(offsets, axes), ops.sum(ops.square(offsets), axes))
    shift, square = sums / ops.maximum(count, 1)
    return ops.cast(centre + shift, dtype), ops.cast(ops.relu(square - shift * shift), dtype), count


def _follow(moving: Variable, batch: Tensor, momentum: float, sound: Tensor) -> None:
    old = kernels.stop_gradient(moving.storage)
    moving.assign(kernels.where(sound, old * momentum + batch * (1 - momentum), old))
