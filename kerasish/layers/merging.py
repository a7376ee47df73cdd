"""Layers that join a list of tensors into one."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Unpack

from kerasish import ops
from kerasish.base import checks, dtypes, nest
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.sizes import surely
from kerasish.base.types import Shape, Tensor
from kerasish.graph.casting import widened
from kerasish.graph.symbol import shapes_of
from kerasish.layers.layer import Layer, family
from kerasish.layers.masking import spread
from kerasish.layers.shape_checks import axes_argument, check_axes, wrong_shape

__all__ = [
    "Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract", "add",
    "average", "concatenate", "dot", "maximum", "minimum", "multiply", "subtract",
]  # fmt: skip

Masks = Sequence[Tensor | None] | None


class Merge(Layer, built_in=True):
    _kerasish_takes_list = _kerasish_only_reads_lists = True
    _takes_pair = False
    supports_masking = True

    def _shapes(self, input_shape: Shape) -> list[tuple]:
        is_list = isinstance(input_shape, list | tuple) and not nest.is_shape(input_shape)
        if not is_list or not input_shape or not all(map(nest.is_shape, input_shape)):
            fix = f"Call it as {type(self).__name__}()([a, b])."
            raise wrong_shape(self, input_shape, "a list of tensors", fix)
        if self._takes_pair and len(input_shape) != 2:
            raise wrong_shape(self, input_shape, "exactly two tensors")
        return [tuple(shape) for shape in input_shape]

    def _check_masks(self, inputs: Sequence[Tensor], masks: Masks) -> None:
        are_lists = isinstance(inputs, list | tuple) and isinstance(masks, list | tuple)
        if masks is not None and not (are_lists and len(inputs) == len(masks)):
            raise ValueError(
                f"{describe(self)}: got masks of {shapes_of(masks)} for inputs of "
                f"{shapes_of(inputs)}, expected a list of inputs, and a mask or None for each."
            )

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return reduce(dtypes.promote, input_dtypes)


def _aligned(shape: tuple, rank: int) -> tuple:
    """As in Keras, a tensor of lower rank gains axes after its batch axis."""
    return (*shape[:1], *(1,) * (rank - len(shape)), *shape[1:])


def _extended(shape: tuple, rank: int) -> tuple:
    return (*shape, *(1,) * (rank - len(shape)))


def _of_one_rank(tensors: Sequence[Tensor]) -> list[Tensor]:
    rank = max(x.ndim for x in tensors)
    return [x if x.ndim == rank else ops.reshape(x, _aligned(x.shape, rank)) for x in tensors]


def _aligned_masks(tensors: Sequence[Tensor], masks: Masks) -> list[Tensor | None]:
    """Each mask with the axes that `_of_one_rank` gives its tensor."""
    rank = max(x.ndim for x in tensors)
    return [
        None if mask is None else ops.reshape(mask, _aligned(mask.shape, mask.ndim + rank - x.ndim))
        for x, mask in zip(tensors, masks or [None] * len(tensors), strict=True)
    ]


class ElementwiseMerge(Merge, built_in=True):
    """Combines tensors whose shapes broadcast, by the method that Keras's subclasses override."""

    def _merge_function(self, tensors: list[Tensor]) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _merge_function.")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shapes = self._shapes(input_shape)
        rank, merged = max(map(len, shapes)), []
        for sizes in zip(*(_aligned(shape, rank) for shape in shapes), strict=True):
            fixed = set(sizes) - {None, 1}
            if len(fixed) > 1:
                raise wrong_shape(self, shapes, "shapes that are equal or broadcast")
            merged.append(fixed.pop() if fixed else None if None in sizes else 1)
        return tuple(merged)

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._merge_function(_of_one_rank(inputs))

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        """A step is masked where every input that has a mask over those steps has it masked."""
        self._check_masks(inputs, mask)
        rank = max(x.ndim for x in inputs)
        axes = zip(*(_aligned(x.shape, rank) for x in inputs), strict=True)
        shape = tuple(next((n for n in sizes if not surely(n == 1)), 1) for sizes in axes)
        masks = [one for one in _aligned_masks(inputs, mask) if one is not None]
        if not masks:
            return None
        widest = max(masks, key=lambda one: one.ndim).shape  # For what symbolic inputs leave free.
        shape = tuple(m if n is None else n for n, m in zip(shape, widest, strict=False))
        # An input that is broadcast along the steps does not know which of them are padding.
        masks = [one for one in masks if tuple(one.shape) == shape] or [
            ops.broadcast_to(ops.reshape(one, _extended(one.shape, len(shape))), shape)
            for one in masks
        ]
        return reduce(ops.logical_or, masks)


class SkippingMerge(ElementwiseMerge, built_in=True):
    """Combines, at each step, the inputs that are not masked there."""

    _operation: Callable[[Tensor, Tensor], Tensor]

    def _merge_function(self, tensors: list[Tensor]) -> Tensor:
        return reduce(self._operation, tensors)

    def _where_all_masked(self, first: Tensor) -> Tensor:
        return first

    def call(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor:
        tensors = _of_one_rank(inputs)
        if mask is None or type(self)._merge_function is not SkippingMerge._merge_function:
            return self._merge_function(tensors)
        (y, seen), *rest = (
            (x, spread(self, ops.array(True) if one is None else one, x))
            for x, one in zip(tensors, _aligned_masks(inputs, mask), strict=True)
        )
        for x, kept in rest:
            y = ops.where(kept, ops.where(seen, self._operation(y, x), x), y)
            seen = ops.logical_or(seen, kept)
        return ops.where(seen, y, self._where_all_masked(y))


@family.register
class Add(ElementwiseMerge, built_in=True):
    """The sum of a list of tensors.

    Shapes must broadcast. A tensor with fewer axes gains them after its batch axis.

    >>> layers.Add()([np.array([[1.0, 2.0]]), np.array([[10.0, 20.0]])]).tolist()
    [[11.0, 22.0]]
    """

    def _merge_function(self, tensors: list[Tensor]) -> Tensor:
        return reduce(ops.add, tensors)


@family.register
class Subtract(ElementwiseMerge, built_in=True):
    """The first of two tensors minus the second.

    >>> layers.Subtract()([np.array([[5.0, 2.0]]), np.array([[1.0, 3.0]])]).tolist()
    [[4.0, -1.0]]
    """

    _takes_pair = True

    def _merge_function(self, tensors: list[Tensor]) -> Tensor:
        return ops.subtract(*tensors)


@family.register
class Average(ElementwiseMerge, built_in=True):
    """The mean of a list of tensors.

    >>> layers.Average()([np.array([[1.0, 2.0]]), np.array([[3.0, 6.0]])]).tolist()
    [[2.0, 4.0]]
    """

    def _merge_function(self, tensors: list[Tensor]) -> Tensor:
        return reduce(ops.add, (ops.cast(x, self.compute_dtype) for x in tensors)) / len(tensors)

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return self.compute_dtype


@family.register
class Multiply(SkippingMerge, built_in=True):
    """The product of a list of tensors. A masked step is no factor; if all are, it gives 0.

    >>> layers.Multiply()([np.array([[2.0, 3.0]]), np.array([[4.0, 5.0]])]).tolist()
    [[8.0, 15.0]]
    """

    _operation = staticmethod(ops.multiply)

    def _where_all_masked(self, first: Tensor) -> Tensor:
        return ops.zeros_like(first)


@family.register
class Maximum(SkippingMerge, built_in=True):
    """The elementwise maximum of a list of tensors, of those that are not masked.

    >>> layers.Maximum()([np.array([[1.0, 6.0]]), np.array([[4.0, 5.0]])]).tolist()
    [[4.0, 6.0]]
    """

    _operation = staticmethod(ops.maximum)


@family.register
class Minimum(SkippingMerge, built_in=True):
    """The elementwise minimum of a list of tensors, of those that are not masked.

    >>> layers.Minimum()([np.array([[1.0, 6.0]]), np.array([[4.0, 5.0]])]).tolist()
    [[1.0, 5.0]]
    """

    _operation = staticmethod(ops.minimum)


@family.register
class Concatenate(Merge, built_in=True):
    """Joins a list of tensors along `axis`.

    Args:
        axis: Where they are joined. Along all other axes their sizes must agree.

    >>> layers.Concatenate()([np.array([[1.0, 2.0]]), np.array([[3.0]])]).tolist()
    [[1.0, 2.0, 3.0]]
    """

    _kerasish_passes_ids = True

    def __init__(self, axis: int = -1, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.axis = checks.integer(self, "axis", axis, least=None)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shapes = self._shapes(input_shape)
        rank = len(shapes[0])
        error = wrong_shape(self, shapes, f"shapes that differ only at axis {self.axis}")
        if any(len(shape) != rank for shape in shapes) or not -rank <= self.axis < rank:
            raise error
        merged = []
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            fixed = set(sizes) - {None}
            if axis == self.axis % rank:
                merged.append(None if None in sizes else sum(sizes))
            elif len(fixed) > 1:
                raise error
            else:
                merged.append(fixed.pop() if fixed else None)
        return tuple(merged)

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        """Beside 16-bit floats, integers would be rounded."""
        dtype = super()._kerasish_output_dtype(input_dtypes)
        has_integers = any(one in dtypes.INTEGERS for one in input_dtypes)
        return dtypes.at_least_32(dtype) if has_integers else dtype

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if self._kerasish_state.autocast is not None:
            dtype = self._kerasish_output_dtype([ops.dtype(x) for x in inputs])
            inputs = [ops.cast(x, dtype) for x in inputs]
        return ops.concatenate(inputs, self.axis)

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        self._check_masks(inputs, mask)
        masks = [one for one in mask or () if one is not None]
        if not mask or not masks:
            return None
        rank, axis = masks[0].ndim, self.axis % inputs[0].ndim
        if axis >= rank:  # The features are joined, so the steps stay as they are.
            return reduce(ops.logical_or, masks)
        pairs = zip(inputs, mask, strict=True)
        whole = [ops.ones(x.shape[:rank], "bool") if one is None else one for x, one in pairs]
        return ops.concatenate(whole, axis)


@family.register
class Dot(Merge, built_in=True):
    """For each sample, the dot product of two tensors along an axis of each.

    The output has the other axes of the first, then those of the second, or else one of size 1.
    Masked steps add nothing to a product along the steps.

    Args:
        axes: The axis to sum over: one for both tensors, or one for each. It cannot be the batch's.
        normalize: Whether to scale to length 1 beforehand, which gives the cosine.

    >>> layers.Dot(axes=1)([np.array([[1.0, 2.0]]), np.array([[3.0, 4.0]])]).tolist()
    [[11.0]]
    """

    _takes_pair = True

    def __init__(
        self, axes: int | Sequence[int], normalize: bool = False, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        pair = isinstance(axes, Sequence) and len(axes) == 2 and all(map(checks.is_int, axes))
        if not pair and not checks.is_int(axes):
            raise checks.refuse(self, "axes", axes, "an int or two ints")
        self.axes, self.normalize = axes_argument(self, "axes", axes), normalize

    def _summed_axes(self, shapes: Sequence[tuple]) -> list[int]:
        given = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        axes = [check_axes(self, *pair)[0] for pair in zip(shapes, given, strict=True)]
        if 0 in axes:
            raise wrong_shape(self, shapes, f"axes={self.axes} to be other than the batch axis")
        return axes

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        first, second = shapes = self._shapes(input_shape)
        i, j = self._summed_axes(shapes)
        if any(len(sizes - {None}) > 1 for sizes in ({first[i], second[j]}, {first[0], second[0]})):
            raise wrong_shape(
                self, shapes, f"equal sizes at axes={self.axes} and at the batch axis"
            )
        rest = (*first[1:i], *first[i + 1 :], *second[1:j], *second[j + 1 :])
        return (second[0] if first[0] is None else first[0], *(rest or (1,)))

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return self.compute_dtype

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> None:
        return None

    def _rows(self, x: Tensor, axis: int, mask: Tensor | None) -> Tensor:
        """`(batch, others, summed)`."""
        x = ops.cast(x, self.compute_dtype)
        if mask is not None and axis < mask.ndim:
            x = ops.where(spread(self, mask, x), x, 0)
        x = ops.moveaxis(x, axis, -1)
        if self.normalize:
            x = widened(x)
            x = x * ops.rsqrt(ops.maximum(ops.sum(x * x, -1, True), 1e-14))
            x = ops.cast(x, self.compute_dtype)
        return ops.reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]))

    def call(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor:
        shapes = [tuple(x.shape) for x in inputs]
        axes = self._summed_axes(shapes)
        a, b = map(self._rows, inputs, axes, mask or [None, None])
        y = ops.matmul(a, ops.transpose(b, (0, 2, 1)))
        rest = [n for s, i in zip(shapes, axes, strict=True) for n in (*s[1:i], *s[i + 1 :])]
        return ops.reshape(y, (y.shape[0], *(rest or (1,))))


def add(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The sum of a list of tensors, by a new `Add(**kwargs)`."""
    return Add(**kwargs)(inputs)


def subtract(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The first of two tensors minus the second, by a new `Subtract(**kwargs)`."""
    return Subtract(**kwargs)(inputs)


def multiply(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The product of a list of tensors, by a new `Multiply(**kwargs)`."""
    return Multiply(**kwargs)(inputs)


def average(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The mean of a list of tensors, by a new `Average(**kwargs)`."""
    return Average(**kwargs)(inputs)


def maximum(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The elementwise maximum of a list of tensors, by a new `Maximum(**kwargs)`."""
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    """The elementwise minimum of a list of tensors, by a new `Minimum(**kwargs)`."""
    return Minimum(**kwargs)(inputs)


def concatenate(inputs: Sequence[Tensor], axis: int = -1, **kwargs: Any) -> Tensor:
    """A list of tensors joined along `axis`, by a new `Concatenate(axis, **kwargs)`."""
    return Concatenate(axis, **kwargs)(inputs)


def dot(inputs: Sequence[Tensor], axes: int | Sequence[int] = -1, **kwargs: Any) -> Tensor:
    """Each sample's dot product of two tensors along `axes`, by a new `Dot(axes, **kwargs)`."""
    return Dot(axes, **kwargs)(inputs)
