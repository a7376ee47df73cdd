"""Layers that join a list of tensors into one."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from kerasish import ops
from kerasish.base import checks, dtypes, nest
from kerasish.base.types import Shape, Tensor
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import wrong_shape

__all__ = ["Add", "Concatenate", "add", "concatenate"]

Masks = Sequence[Tensor | None] | None


class Merge(Layer):
    _kerasish_takes_list = True
    supports_masking = True

    def _shapes(self, input_shape: Shape) -> list[tuple]:
        is_list = isinstance(input_shape, list | tuple) and not nest.is_shape(input_shape)
        if not is_list or not all(map(nest.is_shape, input_shape)):
            fix = f"Call it as {type(self).__name__}()([a, b])."
            raise wrong_shape(self, input_shape, "a list of tensors", fix)
        return [tuple(shape) for shape in input_shape]

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return reduce(dtypes.promote, input_dtypes)


def _aligned(shape: tuple, rank: int) -> tuple:
    """As in Keras, a tensor of lower rank gains axes after its batch axis."""
    return (*shape[:1], *(1,) * (rank - len(shape)), *shape[1:])


class ElementwiseMerge(Merge):
    """Combines tensors whose shapes broadcast."""

    def _combine(self, tensors: list[Tensor]) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _combine.")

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
        rank = max(x.ndim for x in inputs)
        return self._combine(
            [x if x.ndim == rank else ops.reshape(x, _aligned(x.shape, rank)) for x in inputs]
        )

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        """A step is masked where every masked input has it masked."""
        masks = [one for one in mask or () if one is not None]
        return reduce(ops.logical_or, masks) if masks else None


@family.register
class Add(ElementwiseMerge):
    """The sum of a list of tensors."""

    def _combine(self, tensors: list[Tensor]) -> Tensor:
        return reduce(ops.add, tensors)


@family.register
class Concatenate(Merge):
    """Joins a list of tensors along `axis`."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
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

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.concatenate(inputs, self.axis)

    def compute_mask(self, inputs: Sequence[Tensor], mask: Masks = None) -> Tensor | None:
        masks = [one for one in mask or () if one is not None]
        if not mask or not masks:
            return None
        rank, axis = masks[0].ndim, self.axis % inputs[0].ndim
        if axis >= rank:  # The features are joined, so the steps stay as they are.
            return reduce(ops.logical_or, masks)
        pairs = zip(inputs, mask, strict=True)
        whole = [ops.ones(x.shape[:rank], "bool") if one is None else one for x, one in pairs]
        return ops.concatenate(whole, axis)


def add(inputs: Sequence[Tensor], **kwargs: Any) -> Tensor:
    return Add(**kwargs)(inputs)


def concatenate(inputs: Sequence[Tensor], axis: int = -1, **kwargs: Any) -> Tensor:
    return Concatenate(axis, **kwargs)(inputs)
