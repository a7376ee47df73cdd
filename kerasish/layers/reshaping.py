"""Layers that rearrange each sample."""

import math
from collections.abc import Iterable, Sequence
from typing import Unpack

from kerasish import ops
from kerasish.base import checks
from kerasish.base.options import LayerOptions
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import wrong_shape
from kerasish.ops import windows

__all__ = ["Flatten", "Permute", "RepeatVector", "Reshape"]


def _count(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(sizes)


@family.register
class Flatten(Layer, built_in=True):
    """Makes each sample a vector. With "channels_first", the channels are moved last beforehand.

    Shapes: `(batch, *sizes)` in, `(batch, prod(sizes))` out.

    >>> tuple(layers.Flatten()(np.ones((2, 4, 4, 3))).shape)
    (2, 48)
    """

    _kerasish_keeps_dtype = True

    def __init__(self, data_format: str | None = None, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.data_format = resolve_data_format(self, data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if not input_shape:
            raise wrong_shape(self, input_shape, "(batch, ...)")
        return (input_shape[0], _count(input_shape[1:]))

    def call(self, inputs: Tensor) -> Tensor:
        x = windows.to_channels_last(inputs, self.data_format) if inputs.ndim > 2 else inputs
        return ops.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


@family.register
class Reshape(Layer, built_in=True):
    """Gives each sample another shape, with its values in the same order.

    Args:
        target_shape: Without the batch axis. One size may be -1, for whatever is left.

    >>> tuple(layers.Reshape((-1, 4))(np.ones((2, 12))).shape)
    (2, 3, 4)
    """

    _kerasish_keeps_dtype = True

    def __init__(self, target_shape: Shape, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        count = len(target_shape) if hasattr(target_shape, "__len__") else 1
        self.target_shape = checks.integers(self, "target_shape", target_shape, count, least=-1)
        if self.target_shape.count(-1) > 1:
            raise checks.refuse(self, "target_shape", target_shape, "at most one -1")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        target, count = self.target_shape, _count(input_shape[1:])
        known = abs(math.prod(target))
        if count is not None and ((not known or count % known) if -1 in target else count != known):
            fix = "target_shape leaves out the batch axis."
            raise wrong_shape(self, input_shape, f"samples that fit target_shape={target}", fix)
        free = None if count is None or not known else count // known
        return (input_shape[0], *(free if size == -1 else size for size in target))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.reshape(inputs, Reshape.compute_output_shape(self, tuple(inputs.shape)))


@family.register
class Permute(Layer, built_in=True):
    """Reorders the axes of each sample.

    Args:
        dims: The input's axes in their new order, without the batch's. They count from 1, so (2, 1)
            swaps the first two.

    >>> tuple(layers.Permute((2, 1))(np.ones((8, 3, 5))).shape)
    (8, 5, 3)
    """

    _kerasish_keeps_dtype = True

    def __init__(self, dims: Sequence[int], **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        given: tuple = tuple(dims) if isinstance(dims, Iterable) else (None,)
        if not all(map(checks.is_int, given)) or sorted(given) != [*range(1, len(given) + 1)]:
            fix = "Leave out the batch axis, as in Permute((2, 1))."
            raise checks.refuse(self, "dims", dims, "the numbers from 1 in any order", fix)
        self.dims = tuple(map(int, given))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != len(self.dims) + 1:
            expected = f"a batch axis and {len(self.dims)} more, for dims={self.dims}"
            raise wrong_shape(self, input_shape, expected)
        return tuple(input_shape[axis] for axis in (0, *self.dims))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


@family.register
class RepeatVector(Layer, built_in=True):
    """Makes a sequence of `n` copies of each sample.

    Shapes: `(batch, features)` in, `(batch, n, features)` out.

    Args:
        n: The number of steps.

    >>> layers.RepeatVector(2)(np.array([[1.0, 5.0]])).tolist()
    [[[1.0, 5.0], [1.0, 5.0]]]
    """

    _kerasish_keeps_dtype = True

    def __init__(self, n: int, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.n = checks.integer(self, "n", n)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 2:
            fix = "After a recurrent layer, leave out its return_sequences=True."
            raise wrong_shape(self, input_shape, "(batch, features)", fix * (len(input_shape) == 3))
        return (input_shape[0], self.n, input_shape[1])

    def call(self, inputs: Tensor) -> Tensor:
        batch, features = inputs.shape
        return ops.copy(ops.broadcast_to(inputs[:, None], (batch, self.n, features)))
