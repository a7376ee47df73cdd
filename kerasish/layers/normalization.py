"""Normalisation of each sample by its own statistics."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.options import LayerOptions
from kerasish.base.types import Identifier, Shape, Tensor
from kerasish.layers.core import SameShapeLayer, add_named_weight, set_weight_options
from kerasish.layers.layer import family
from kerasish.layers.masking import masked_moments, spread
from kerasish.layers.shape_checks import axes_argument, check_axes, check_size, wrong_shape
from kerasish.tracking.variable import Variable, read

__all__ = ["GroupNormalization", "LayerNormalization", "RMSNormalization", "UnitNormalization"]


class AxisNormalization(SameShapeLayer, built_in=True):
    """A normalisation whose weights have the input's sizes along `axis`."""

    _kerasish_needs_32_bits = True
    axis: Any

    def _weight_shape(self, shape: Shape) -> Shape:
        axes = check_axes(self, shape, self.axis)
        if len(shape) < 2:
            raise wrong_shape(self, shape, "(batch, ..., features)")
        built = self._built_sizes if self.built else (None,) * len(axes)
        return tuple(check_size(self, shape, *pair) for pair in zip(axes, built, strict=True))

    def build(self, input_shape: Shape) -> None:
        self._built_sizes: tuple = self._weight_shape(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._weight_shape(input_shape)
        return input_shape

    def _along_axes(self, weight: Any, x: Tensor) -> Tensor:
        """A weight's values, shaped to broadcast against `x`."""
        axes = check_axes(self, x.shape, self.axis)
        return ops.reshape(weight, [size if i in axes else 1 for i, size in enumerate(x.shape)])


class AffineNormalization(AxisNormalization, built_in=True):
    """One that ends in `y * gamma + beta`.

    Args:
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether to learn the offset `beta`.
        scale: Whether to learn the factor `gamma`.
    """

    gamma: Variable | None
    beta: Variable | None

    def __init__(
        self,
        epsilon: float,
        center: bool,
        scale: bool,
        beta_initializer: Identifier,
        gamma_initializer: Identifier,
        beta_regularizer: Identifier,
        gamma_regularizer: Identifier,
        beta_constraint: Identifier,
        gamma_constraint: Identifier,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.center, self.scale = center, scale
        set_weight_options(self, "beta", beta_initializer, beta_regularizer, beta_constraint)
        set_weight_options(self, "gamma", gamma_initializer, gamma_regularizer, gamma_constraint)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.gamma = add_named_weight(self, "gamma", self._built_sizes) if self.scale else None
        self.beta = add_named_weight(self, "beta", self._built_sizes) if self.center else None

    def _affine(self, y: Tensor) -> Tensor:
        y = y if self.gamma is None else y * self._along_axes(self.gamma, y)
        return y if self.beta is None else y + self._along_axes(self.beta, y)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`x` with mean 0 and variance 1 over `axes`, by the kernel that does it for the last axis."""
    last = tuple(range(-len(axes), 0))
    moved = ops.moveaxis(x, axes, last)
    rows = ops.reshape(moved, (-1, math.prod(moved.shape[last[0] :])))
    y = ops.reshape(kernels.layer_norm(rows, None, None, epsilon), moved.shape)
    return ops.moveaxis(y, last, axes)


@family.register
class LayerNormalization(AffineNormalization, built_in=True):
    """Scales each sample to mean 0 and variance 1 along `axis`, then by `gamma` and `beta`.

    It does the same in training and in inference, and no sample depends on another.

    Args:
        axis: One axis or a list. `gamma` and `beta` have the input's sizes there.
        epsilon: Added to the variance, so that nothing is divided by 0. Torch's default is 1e-5.
        rms_scaling: Only divides by the standard deviation and multiplies by `gamma`. For the root
            mean square, use `RMSNormalization`.

    >>> layers.LayerNormalization(epsilon=0.0)(np.array([[1.0, 3.0], [10.0, 2.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Identifier = "zeros",
        gamma_initializer: Identifier = "ones",
        beta_regularizer: Identifier = None,
        gamma_regularizer: Identifier = None,
        beta_constraint: Identifier = None,
        gamma_constraint: Identifier = None,
        *,
        rms_scaling: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(
            epsilon, center and not rms_scaling, scale or rms_scaling, beta_initializer,
            gamma_initializer, beta_regularizer, gamma_regularizer, beta_constraint,
            gamma_constraint, **kwargs,
        )  # fmt: skip
        self.axis, self.rms_scaling = axes_argument(self, "axis", axis), rms_scaling

    def call(self, inputs: Tensor) -> Tensor:
        x = kernels.cast(inputs, self._kerasish_inner_dtype)
        last = x.ndim - 1
        axes = (last,) if self.axis == -1 else check_axes(self, x.shape, self.axis)
        if self.rms_scaling:
            return self._affine(x * ops.rsqrt(ops.var(x, axes, True) + self.epsilon))
        if axes == (last,):
            return kernels.layer_norm(x, read(self.gamma), read(self.beta), self.epsilon)
        return self._affine(_standardized(x, axes, self.epsilon))


@family.register
class GroupNormalization(AffineNormalization, built_in=True):
    """Scales each group of a sample's channels to mean 0 and variance 1, then by `gamma` and
    `beta`. Masked steps are left out of the statistics.

    Args:
        groups: A divisor of the number of channels, or -1 for a group of each channel.
        axis: Where the channels are.

    >>> layer = layers.GroupNormalization(groups=2, epsilon=0.0)
    >>> layer(np.array([[1.0, 3.0, 10.0, 2.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Identifier = "zeros",
        gamma_initializer: Identifier = "ones",
        beta_regularizer: Identifier = None,
        gamma_regularizer: Identifier = None,
        beta_constraint: Identifier = None,
        gamma_constraint: Identifier = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(
            epsilon, center, scale, beta_initializer, gamma_initializer, beta_regularizer,
            gamma_regularizer, beta_constraint, gamma_constraint, **kwargs,
        )  # fmt: skip
        fix = "For a group of each channel, pass -1."
        self.groups = -1 if groups == -1 else checks.integer(self, "groups", groups, fix=fix)
        self.axis = checks.integer(self, "axis", axis, least=None)

    def _weight_shape(self, shape: Shape) -> Shape:
        (channels,) = super()._weight_shape(shape)
        if self.axis % len(shape) == 0:
            raise wrong_shape(self, shape, f"channels at axis={self.axis}, not the batch")
        if channels % self.groups:
            raise wrong_shape(self, shape, f"channels in a multiple of groups={self.groups}")
        return (channels,)

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        x, axis = kernels.cast(inputs, self._kerasish_inner_dtype), self.axis % inputs.ndim
        groups = x.shape[axis] if self.groups == -1 else self.groups
        split = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
        grouped = ops.reshape(x, split)
        axes = tuple(i for i in range(1, len(split)) if i != axis)
        if mask is None:
            y = _standardized(grouped, axes, self.epsilon)
        else:
            kept = ops.reshape(ops.broadcast_to(spread(self, mask, x), x.shape), split)
            mean, variance = masked_moments(grouped, kept, axes)
            y = (grouped - mean) * ops.rsqrt(variance + self.epsilon)
        return self._affine(ops.reshape(y, x.shape))


@family.register
class RMSNormalization(AxisNormalization, built_in=True):
    """Divides by the root mean square along `axis`, and multiplies by a learned `scale`.

    Args:
        axis: One axis or a list. `scale` has the input's sizes there.
        epsilon: Added to the mean square, so that nothing is divided by 0.

    >>> print(ops.convert_to_numpy(layers.RMSNormalization()(np.array([[1.0, 7.0]]))))
    [[0.2 1.4]]
    """

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.scale = self.add_weight(self._built_sizes, "ones", name="scale")

    def call(self, x: Tensor) -> Tensor:
        x = kernels.cast(x, self._kerasish_inner_dtype)
        y = x * ops.rsqrt(ops.mean(x * x, self.axis, True) + self.epsilon)
        return y * self._along_axes(self.scale, x)


@family.register
class UnitNormalization(SameShapeLayer, built_in=True):
    """Scales each sample to a Euclidean norm of 1 along `axis`. Zeros stay zeros.

    Args:
        axis: The axis, or a list of axes, over which the norm is taken.

    >>> print(ops.convert_to_numpy(layers.UnitNormalization()(np.array([[3.0, 4.0]]))))
    [[0.6 0.8]]
    """

    _kerasish_needs_32_bits = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_axes(self, input_shape, self.axis)
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        x = kernels.cast(inputs, self._kerasish_inner_dtype)
        return x * ops.rsqrt(ops.maximum(ops.sum(x * x, self.axis, True), 1e-24))
