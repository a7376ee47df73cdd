"""The Masking layer, and how layers lay a mask over their input."""

from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Shape, Tensor
from kerasish.graph.casting import widened
from kerasish.layers.core import ReadyLayer
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import wrong_shape

__all__ = ["Masking"]


def spread(layer: Layer, mask: Tensor, x: Tensor) -> Tensor:
    """A mask of the leading axes of `x`, as bools that broadcast over the other axes."""
    sizes = zip(mask.shape, x.shape, strict=False)
    if mask.ndim > x.ndim or not all(may_broadcast(*pair) for pair in sizes):
        raise ValueError(
            f"{describe(layer)}: got a mask of shape {tuple(mask.shape)}, expected one for the "
            f"leading axes of {tuple(x.shape)}."
        )
    return ops.reshape(ops.cast(mask, "bool"), (*mask.shape, *(1,) * (x.ndim - mask.ndim)))


def masked_mean(x: Tensor, mask: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Of the elements that a `spread` mask keeps, or 0 if it keeps none. The axes stay, as 1."""
    covered = tuple(x.shape[i] if i in axes else size for i, size in enumerate(mask.shape))
    count = ops.maximum(ops.sum(ops.broadcast_to(mask, covered), axes, True), 1)
    mean = ops.divide(ops.sum(widened(ops.where(mask, x, 0)), axes, True), count)
    return ops.cast(mean, ops.dtype(x))


def masked_moments(x: Tensor, mask: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """`masked_mean`, and the variance about it."""
    mean = masked_mean(x, mask, axes)
    return mean, masked_mean(ops.square(ops.where(mask, x - mean, 0)), mask, axes)


@family.register
class Masking(ReadyLayer, built_in=True):
    """Masks and zeroes each step whose features all equal `mask_value`, which may be NaN.

    Shapes: `(batch, ..., features)` in and out.

    Args:
        mask_value: What padding consists of: a number, or one for each feature.

    >>> x = np.array([[[4.0], [2.0], [-1.0]]])
    >>> layers.GlobalAveragePooling1D()(layers.Masking(-1.0)(x)).tolist()
    [[3.0]]
    """

    supports_masking = True
    _kerasish_keeps_dtype = True
    _kerasish_makes_mask = True

    def __init__(self, mask_value: Any = 0.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        value = ops.convert_to_numpy(mask_value)
        if value.dtype.kind not in "biuf" or value.ndim > 1:
            raise checks.refuse(self, "mask_value", mask_value, "a number, or one for each feature")
        self.mask_value = value.tolist()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) < 2:
            raise wrong_shape(self, input_shape, "(batch, steps, features)")
        return input_shape

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if np.isnan(self.mask_value).all():
            return ops.logical_not(ops.all(ops.isnan(inputs), -1))
        differs = ops.not_equal(inputs, self.mask_value)
        if ops.dtype(inputs) == "float64":  # The padding may have been float32 before.
            differs = differs & ops.not_equal(inputs, np.float32(self.mask_value).tolist())
        return ops.any(differs, -1)

    def call(self, inputs: Tensor) -> Tensor:
        kept = spread(self, self.compute_mask(inputs), inputs)
        return ops.where(kept, inputs, ops.zeros((), ops.dtype(inputs)))
