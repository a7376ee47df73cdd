"""Layers that shift and scale their input by fixed amounts."""

import math
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, settings
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Axes, Config, Shape, Tensor
from kerasish.data import frames
from kerasish.layers import columns
from kerasish.layers.core import SameShapeLayer
from kerasish.layers.layer import family
from kerasish.layers.preprocessing import adapting, values
from kerasish.layers.shape_checks import check_size, wrong_shape
from kerasish.tensors.convert import as_tensor

__all__ = ["Normalization", "Rescaling"]

# `adapt` works in float64, on this many values at a time.
_CHUNK = 1 << 22


def _constants(layer: object, given: Any) -> np.ndarray:
    return values.finite_numbers(layer, values.on_host(layer, given))


@family.register
class Rescaling(SameShapeLayer, built_in=True):
    """Computes `x * scale + offset`, in training and in inference.

    Args:
        scale: The factor: a number, or one for each channel.
        offset: What is added afterwards: a number, or one for each channel.

    >>> layers.Rescaling(1 / 127.5, offset=-1)(np.array([0, 255], "uint8")).tolist()
    [-1.0, 1.0]
    """

    _kerasish_needs_32_bits = True

    def __init__(self, scale: Any, offset: Any = 0.0, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = (_constants(self, x).tolist() for x in (scale, offset))

    @staticmethod
    def _aligned(given: Any, rank: int) -> np.ndarray:
        array = np.asarray(given)
        is_image = rank >= 3 and settings.image_data_format() == "channels_first"
        return array[:, None, None] if array.ndim == 1 and is_image else array

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = tuple(input_shape)
        for name in "scale", "offset":
            sizes = self._aligned(getattr(self, name), len(shape)).shape
            pairs = zip(sizes[::-1], shape[::-1], strict=False)
            if len(sizes) > len(shape) or any(m != 1 and n not in (m, None) for m, n in pairs):
                raise wrong_shape(self, shape, f"one that ends as its {name} does: {sizes}")
        return shape

    def call(self, inputs: Tensor) -> Tensor:
        scale, offset = (
            x
            if type(x) is float
            else as_tensor(self._aligned(x, inputs.ndim), self._kerasish_inner_dtype)
            for x in (self.scale, self.offset)
        )
        scaled = ops.cast(inputs, self._kerasish_inner_dtype) * scale
        return scaled if self.offset == 0 else scaled + offset


@family.register
class Normalization(SameShapeLayer, built_in=True):
    """Computes `(x - mean) / sqrt(variance)`, from statistics that are given or learned by `adapt`.

    Training does not change them, so call `adapt` before `fit`.

    Args:
        axis: The axes with statistics of their own at each index. None has one pair for all.
        mean, variance: The statistics, shaped as the input is along `axis`. Give both, or neither
            and call `adapt`.
        invert: Go from normalized values back to the original scale.

    >>> layer = layers.Normalization()
    >>> layer.adapt(np.array([[1.0, 10.0], [3.0, 30.0]]))
    >>> layer(np.array([[2.0, 40.0]])).tolist()
    [[0.0, 2.0]]
    """

    _kerasish_needs_32_bits = True

    def __init__(
        self,
        axis: Axes = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        axes = () if axis is None else axis if isinstance(axis, list | tuple) else (axis,)
        self.axis = tuple(checks.integer(self, "axis", one, least=None) for one in axes)
        if (mean is None) != (variance is None):
            raise ValueError(f"{describe(self)}: got only one of mean and variance, expected both.")
        if names := frames.names_of_row(mean):  # As from `frame.mean()`.
            vars(self)[frames.COLUMNS] = {"x.0": names}
            variance = frames.row_in_order(variance, names)
        self._given = None if mean is None else (_constants(self, mean), _constants(self, variance))
        if self._given is not None:
            shapes = [x.shape for x in self._given]
            if shapes[0] != shapes[1] or len(shapes[0]) > len(self.axis):
                raise ValueError(
                    f"{describe(self)}: got a mean of shape {shapes[0]} and a variance of shape "
                    f"{shapes[1]}, expected one shape, with no more axes than axis={axis} names."
                )
            if (self._given[1] < 0).any():
                raise checks.refuse(self, "variance", variance, "no negative value")
        self.invert = invert
        self._built_rank = 0

    def _kept_axes(self, shape: tuple) -> list[int]:
        axes = sorted({axis % len(shape) for axis in self.axis if -len(shape) <= axis < len(shape)})
        if len(axes) != len(self.axis):
            raise wrong_shape(self, shape, f"one that has each of the axes {self.axis}")
        return axes

    def _sizes(self) -> tuple | None:
        """Of the statistics, with one for each kept axis."""
        if self._given is None:
            return self.adapt_mean.shape if self._built_rank else None
        return (1,) * (len(self.axis) - self._given[0].ndim) + self._given[0].shape

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = tuple(input_shape)
        axes = self._kept_axes(shape)
        for axis, size in zip(axes, self._sizes() or [None] * len(axes), strict=True):
            if len(shape) == 1 and size is None and shape[0] is None:
                fix = "For a single feature, pass axis=None."
                raise wrong_shape(self, shape, "(batch, features)", fix)
            if size != 1:
                check_size(self, shape, axis, size)
        return shape

    def build(self, input_shape: Shape) -> None:
        shape = self.compute_output_shape(input_shape)
        if self._given is None and not self._built_rank:
            sizes = tuple(shape[axis] for axis in self._kept_axes(shape))
            self.adapt_mean = self.add_weight(sizes, "zeros", trainable=False, name="mean")
            self.adapt_variance = self.add_weight(sizes, "ones", trainable=False, name="variance")
            # Unused, but in every file of Keras's.
            self.count = self.add_weight((), "zeros", "int64", trainable=False, name="count")
        self._built_rank = max(len(shape), 1)

    def _pieces(
        self, data: Any, batch_size: int | None, steps: int | None, names: list[str]
    ) -> Iterator[np.ndarray]:
        # A flat array is one feature's column. A flat batch is a row, unless there is one feature.
        is_column = adapting.is_one_array(data) or self._sizes() == (1,)
        for array in adapting.arrays_in(
            self, data, batch_size, steps, names if self.axis else None
        ):
            values.finite_numbers(self, array)
            if array.ndim == 1 and self.axis in ((-1,), (1,)):
                array = array[:, None] if is_column else array[None]
            rows = max(_CHUNK * len(array) // array.size, 1)
            if 0 in self._kept_axes(array.shape):
                rows = len(array)
            for start in range(0, len(array), rows):
                yield array[start : start + rows].astype("float64")

    def adapt(self, data: Any, steps: int | None = None, *, batch_size: int | None = None) -> None:
        """Learns the mean and the variance from an array or from batches."""
        if self._given is not None:
            raise ValueError(
                f"{describe(self)} was given a mean and a variance, which adapt would replace. "
                "Leave out those, or the call of adapt."
            )
        sizes, count = self._sizes(), 0
        mean = squares = np.zeros(())
        names: list[str] = []
        for piece in self._pieces(data, batch_size, steps, names):
            kept = self._kept_axes(piece.shape)
            sizes = sizes or tuple(piece.shape[axis] for axis in kept)
            for axis, size in zip(kept, sizes, strict=True):
                check_size(self, piece.shape, axis, size)
            others = tuple(axis for axis in range(piece.ndim) if axis not in kept)
            added = piece.size // math.prod(sizes)
            # Chan's merge of two groups, which stays exact where the mean dwarfs the spread.
            gap, share = piece.mean(others) - mean, added / (count + added)
            squares = squares + piece.var(others) * added + gap**2 * count * share
            mean, count = mean + gap * share, count + added
        if not self.built:
            self.build(tuple(n if axis in kept else None for axis, n in enumerate(piece.shape)))
        self.adapt_mean.assign(mean)
        self.adapt_variance.assign(squares / count)
        vars(self).pop(frames.COLUMNS, None)
        if names and piece.ndim - 1 in kept:
            vars(self)[frames.COLUMNS] = {"x.0": names}
        elif piece.ndim - 1 in kept and (stage := getattr(data, "_kerasish_stage", None)):
            columns.learn_mapped(self, stage.headers.behind_functions())

    def _statistics(self, rank: int) -> list[Tensor]:
        sizes = dict(zip(self._kept_axes((None,) * rank), self._sizes() or (), strict=True))
        shape = tuple(sizes.get(axis, 1) for axis in range(rank))
        pair = self._given or (self.adapt_mean, self.adapt_variance)
        return [kernels.reshape(as_tensor(x, self._kerasish_inner_dtype), shape) for x in pair]

    @property
    def mean(self) -> Tensor:
        """In a shape that broadcasts against the input. None until it is built."""
        return ops.copy(self._statistics(self._built_rank)[0]) if self._built_rank else None

    @property
    def variance(self) -> Tensor:
        """In a shape that broadcasts against the input. None until it is built."""
        return ops.copy(self._statistics(self._built_rank)[1]) if self._built_rank else None

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self._kerasish_inner_dtype)
        mean, variance = self._statistics(x.ndim)
        spread = ops.maximum(ops.sqrt(variance), settings.epsilon())
        return x * spread + mean if self.invert else (x - mean) / spread

    def get_config(self) -> Config:
        mean, variance = [x.tolist() for x in self._given or ()] or (None, None)
        return super().get_config() | {"mean": mean, "variance": variance}
