"""Activations as layers."""

from collections.abc import Sequence
from typing import Unpack

from kerasish import activations, ops
from kerasish.base import checks
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.sizes import may_broadcast
from kerasish.base.types import Identifier, Shape, Tensor
from kerasish.graph import tags
from kerasish.layers.core import SameShapeLayer, add_named_weight, set_weight_options
from kerasish.layers.layer import family
from kerasish.layers.masking import spread
from kerasish.layers.shape_checks import axes_argument, check_axes, check_size, wrong_shape

__all__ = ["ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax"]


@family.register
class ReLU(SameShapeLayer, built_in=True):
    """`x` from `threshold` to `max_value`, and `negative_slope * (x - threshold)` below.

    Args:
        max_value: The largest output. None for no limit.
        negative_slope: The slope below `threshold`.
        threshold: The value up to which inputs are zeroed, or damped by `negative_slope`.

    >>> layers.ReLU(max_value=6.0)(np.array([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]
    """

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = None if max_value is None else checks.number(self, "max_value", max_value)
        self.negative_slope = checks.number(self, "negative_slope", negative_slope)
        self.threshold = checks.number(self, "threshold", threshold)

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return activations.relu(x, self.negative_slope, self.max_value, self.threshold)


@family.register
class LeakyReLU(SameShapeLayer, built_in=True):
    """`x` above 0, and `negative_slope * x` below.

    Args:
        negative_slope: The slope below 0, which keeps a gradient flowing there.

    >>> layers.LeakyReLU(0.25)(np.array([-2.0, 3.0])).tolist()
    [-0.5, 3.0]
    """

    def __init__(self, negative_slope: float = 0.3, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.negative_slope = checks.number(self, "negative_slope", negative_slope)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.leaky_relu(ops.cast(inputs, self.compute_dtype), self.negative_slope)


@family.register
class ELU(SameShapeLayer, built_in=True):
    """`x` above 0, and `alpha * (exp(x) - 1)` below.

    Args:
        alpha: Very negative inputs tend to `-alpha`.

    >>> layers.ELU(2.0)(np.array([-100.0, 3.0])).tolist()
    [-2.0, 3.0]
    """

    def __init__(self, alpha: float = 1.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.alpha = checks.number(self, "alpha", alpha, least=float("-inf"))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.elu(ops.cast(inputs, self.compute_dtype), self.alpha)


@family.register
class PReLU(SameShapeLayer, built_in=True):
    """`x` above 0, and `alpha * x` below, with an `alpha` learned for each element of a sample.

    Args:
        shared_axes: Axes along which `alpha` is the same, such as [1, 2] for one per channel of an
            image.

    >>> layer = layers.PReLU(shared_axes=[1, 2])
    >>> tuple(layer(np.ones((2, 8, 8, 3))).shape), layer.alpha.shape
    ((2, 8, 8, 3), (1, 1, 3))
    """

    def __init__(
        self,
        alpha_initializer: Identifier = "zeros",
        alpha_regularizer: Identifier = None,
        alpha_constraint: Identifier = None,
        shared_axes: int | Sequence[int] | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        set_weight_options(self, "alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        axes = (
            [] if shared_axes in (None, [], ()) else axes_argument(self, "shared_axes", shared_axes)
        )
        self.shared_axes = [axes] if isinstance(axes, int) else axes or None

    def _alpha_shape(self, shape: Shape) -> Shape:
        shared = check_axes(self, shape, self.shared_axes or [])
        built = (None, *self.alpha.shape) if self.built else (None,) * len(shape)
        if len(built) != len(shape):
            raise wrong_shape(self, shape, f"{len(built)} axes, as when built")
        axes = range(1, len(shape))
        return tuple(1 if i in shared else check_size(self, shape, i, built[i]) for i in axes)

    def build(self, input_shape: Shape) -> None:
        self.alpha = add_named_weight(self, "alpha", self._alpha_shape(input_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._alpha_shape(input_shape)
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return ops.relu(x) - self.alpha.value * ops.relu(-x)


@family.register
class Softmax(SameShapeLayer, built_in=True):
    """Turns scores into probabilities along `axis`, which may be a list. Masked scores give 0.

    A `mask` argument broadcasts against the scores. The mask that the scores carry themselves is
    one of their leading axes, as everywhere.

    Args:
        axis: The axis, or a list of axes, over which the outputs add up to 1.

    >>> layers.Softmax()(np.ones((1, 3)), mask=np.array([True, False, True])).tolist()
    [[0.5, 0.0, 0.5]]
    """

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = axes_argument(self, "axis", axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        check_axes(self, input_shape, self.axis)
        return input_shape

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor | None:
        return tags.mask_of(inputs)

    def _kept(self, inputs: Tensor, mask: Tensor) -> Tensor | None:
        own = tags.mask_of(inputs)
        if own is not None and mask is own:
            mixes_steps = check_axes(self, inputs.shape, self.axis)[0] < own.ndim
            return spread(self, own, inputs) if mixes_steps else None
        mask = ops.convert_to_tensor(mask)
        sizes = zip(mask.shape[::-1], inputs.shape[::-1], strict=False)
        if mask.ndim > inputs.ndim or not all(may_broadcast(*pair) for pair in sizes):
            raise ValueError(
                f"{describe(self)}: got a mask of shape {tuple(mask.shape)}, expected one that "
                f"broadcasts to {tuple(inputs.shape)}."
            )
        return mask if ops.dtype(mask) == "bool" else ops.greater(mask, 0.5)

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        kept = None if mask is None else self._kept(inputs, mask)
        if kept is None:
            return ops.softmax(x, self.axis)
        # Finite, so that a row with nothing kept has no NaN in it or in its gradient.
        lowest = -3e4 if self.compute_dtype == "float16" else -1e30
        return ops.where(kept, ops.softmax(ops.where(kept, x, lowest), self.axis), 0)
