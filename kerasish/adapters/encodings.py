"""Keras's layouts for a weight as small integers."""

import math
from dataclasses import dataclass
from typing import Any

from kerasish import ops, quantizers
from kerasish.adapters.adapter import aligned
from kerasish.base.types import Shape, Tensor


@dataclass
class Encoding:
    """Int8: codes of the weight's shape, to be divided by a scale for each output.

    Args:
        shape: The weight's.
        scale_axes: For each axis of the scale, that of the weight which it runs along, or None.
        is_table: Whether the weight has a row for each id.
    """

    shape: tuple[int, ...]
    scale_axes: tuple[int | None, ...]
    is_table: bool

    @property
    def reduced(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.scale_axes)

    def shapes(self) -> list[Shape]:
        """Of the codes, the scale and, if there are any, the zero points and the groups."""
        return [self.shape, tuple(1 if i is None else self.shape[i] for i in self.scale_axes)]

    def encode(self, weight: Tensor, quantizer: Any) -> list[Tensor]:
        codes, scale = _scaled(weight, self.reduced, quantizer, (-127, 127))
        return [codes, aligned(scale, range(len(self.shape)), self.scale_axes)]

    def decode(self, codes: Tensor, scale: Tensor, *rest: Tensor) -> Tensor:
        """The parts of a table may be those of only some rows."""
        return ops.cast(codes, ops.dtype(scale)) / aligned(
            scale, self.scale_axes, range(codes.ndim)
        )


@dataclass
class Int4Encoding(Encoding):
    """The weight as a matrix, with two columns in each byte.

    Args:
        block_size: So many inputs share a scale and a zero point. With -1, all share a scale.
    """

    block_size: int

    @property
    def _matrix(self) -> tuple[int, int]:
        inputs = math.prod(self.shape[axis] for axis in self.reduced)
        outputs = math.prod(self.shape) // inputs
        return (outputs, inputs) if self.is_table else (inputs, outputs)

    def shapes(self) -> list[Shape]:
        rows, columns = self._matrix
        packed, size = (rows, -(-columns // 2)), self.block_size
        if size == -1:
            return [packed, (rows if self.is_table else columns,)]
        blocks = (rows, -(-columns // size)) if self.is_table else (-(-rows // size), columns)
        return [packed, blocks, blocks, (columns if self.is_table else rows,)]

    def encode(self, weight: Tensor, quantizer: Any) -> list[Tensor]:
        matrix, axis = ops.reshape(weight, self._matrix), int(self.is_table)
        if self.block_size == -1:
            codes, scale = _scaled(matrix, (axis,), quantizer, (-8, 7))
            rest = [ops.squeeze(scale, axis)]
        else:
            parts = quantizers.abs_max_quantize_grouped_with_zero_point(
                ops.moveaxis(matrix, axis, 0), self.block_size
            )
            codes, *rest = (ops.moveaxis(part, 0, axis) for part in parts)
            rest.append(ops.arange(matrix.shape[axis]) // self.block_size)
        return [quantizers.pack_int4(codes, axis=-1)[0], *rest]

    def decode(self, codes: Tensor, scale: Tensor, *rest: Tensor) -> Tensor:
        axis, dtype = int(self.is_table), ops.dtype(scale)
        values = ops.cast(quantizers.unpack_int4(codes, self._matrix[1], axis=-1), dtype)
        if rest:
            zero, groups = ops.cast(rest[0], dtype), ops.cast(rest[1], "int32")
            values = (values - ops.take(zero, groups, axis)) * ops.take(scale, groups, axis)
        else:
            values = values / ops.expand_dims(scale, axis)
        return values if self.is_table else ops.reshape(values, self.shape)


def _scaled(
    weight: Tensor, axes: tuple[int, ...], quantizer: Any, value_range: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    if quantizer is None:
        return quantizers.abs_max_quantize(weight, axes, value_range)
    codes, scale = map(ops.convert_to_tensor, quantizer(weight, to_numpy=True))
    expected = tuple(1 if axis in axes else size for axis, size in enumerate(weight.shape))
    if (tuple(codes.shape), tuple(scale.shape)) != (tuple(weight.shape), expected):
        raise ValueError(
            f"the weight_quantizer gave a scale of shape {tuple(scale.shape)}, expected "
            f"{expected}. Give it axis={axes}."
        )
    return codes, scale
