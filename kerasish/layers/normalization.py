"""Normalisation."""

from typing import Any

from kerasish import constraints, initializers, ops, regularizers
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.types import Identifier, Shape, Tensor
from kerasish.graph.frame import current_frame
from kerasish.layers.core import add_named_weight
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_size, wrong_shape
from kerasish.tracking.variable import read

__all__ = ["BatchNormalization"]


@family.register
class BatchNormalization(Layer):
    """Scales each feature to mean 0 and variance 1, then by a learned `gamma` and `beta`.

    Training uses the batch's statistics and updates moving ones. Inference uses the moving ones,
    and so does a frozen layer. Masked steps are left out of the statistics.

    Args:
        axis: Where the features are.
        momentum: The share of the moving statistics that an update keeps.
        center: Whether to learn `beta`.
        scale: Whether to learn `gamma`.
        synchronized: Accepted for Keras's sake: one process has nothing to synchronise.
    """

    supports_masking = True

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
        renorm_clipping: None = None,
        renorm_momentum: float = 0.99,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checks.unsupported(self, renorm=renorm, renorm_clipping=renorm_clipping)
        self.axis = checks.integer(self, "axis", axis, least=None)
        self.momentum = checks.number(self, "momentum", momentum, most=1.0)
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)
        self.beta_constraint = constraints.get(beta_constraint)
        self.gamma_constraint = constraints.get(gamma_constraint)

    def build(self, input_shape: Shape) -> None:
        shape = (check_size(self, input_shape, self.axis, None),)
        self.gamma = add_named_weight(self, "gamma", shape) if self.scale else None
        self.beta = add_named_weight(self, "beta", shape) if self.center else None
        self.moving_mean = self.add_weight(
            shape, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            shape, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) < 2:
            raise wrong_shape(self, input_shape, "(batch, ..., features)")
        check_size(self, input_shape, self.axis, self.moving_mean.shape[0] if self.built else None)
        return input_shape

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        moved = self.axis % x.ndim != x.ndim - 1
        x = ops.moveaxis(x, self.axis, -1) if moved else x
        frame = current_frame.get()
        if not training or not self.trainable or (frame is not None and frame.frozen):
            # A copy, since a later update in this step must not change what the gradient needs.
            y = self._normalize(x, ops.copy(self.moving_mean), self.moving_variance.value)
        else:
            if mask is None:
                y, mean, variance = kernels.batch_norm(
                    x, read(self.gamma), read(self.beta), self.epsilon
                )
            else:
                mean, variance = _masked_moments(x, mask)
                y = self._normalize(x, mean, variance)
            self._update_statistics(kernels.stop_gradient(mean), kernels.stop_gradient(variance))
        return ops.moveaxis(y, -1, self.axis) if moved else y

    def _normalize(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        factor = ops.rsqrt(variance + self.epsilon)
        y = (x - mean) * (factor if self.gamma is None else factor * self.gamma.value)
        return y if self.beta is None else y + self.beta.value

    def _update_statistics(self, mean: Tensor, variance: Tensor) -> None:
        # A hand-written loop has nothing that would undo a NaN, so none gets in.
        sound = ops.isfinite(variance + mean)
        for moving, batch in (self.moving_mean, mean), (self.moving_variance, variance):
            old = kernels.stop_gradient(moving.storage)
            moving.assign(
                kernels.where(sound, old * self.momentum + batch * (1 - self.momentum), old)
            )


def _masked_moments(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    axes = tuple(range(x.ndim - 1))
    mask = ops.reshape(ops.cast(mask, "bool"), (*mask.shape, *(1,) * (x.ndim - mask.ndim)))
    count = ops.maximum(ops.sum(ops.broadcast_to(mask, x.shape), axes), 1)
    mean = ops.divide(ops.sum(ops.where(mask, x, 0), axes), count)
    return mean, ops.divide(ops.sum(ops.square(ops.where(mask, x - mean, 0)), axes), count)
