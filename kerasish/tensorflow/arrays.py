"""The functions at the top of `tf` that make, reshape and pick from tensors."""

import builtins
import collections
import functools
import math
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, text
from kerasish.base.shapes import TensorShape, shape_of
from kerasish.base.sizes import is_free
from kerasish.base.types import Tensor
from kerasish.base.value_checks import values_are_readable
from kerasish.formats.tensorflow.functions import TABLE, alike, axes, ints, tensor
from kerasish.graph.symbol import is_symbol
from kerasish.graph.tracing import is_tracing
from kerasish.ops import arguments
from kerasish.tensorflow.tensors import (
    TracedShape,
    from_table,
    is_strings,
    moving_strings,
    offered_in,
    operation,
    strings,
)
from kerasish.tensors.convert import as_array
from kerasish.tracking.operand import Operand

Unique = collections.namedtuple("Unique", "y idx")
UniqueWithCounts = collections.namedtuple("UniqueWithCounts", "y idx count")
_MOVING = """broadcast_to concat expand_dims fill gather gather_nd identity repeat reshape
    reverse roll slice split squeeze stack strided_slice tile transpose where"""
_NUMERIC = "clip_by_value one_hot ones ones_like pad range stop_gradient zeros zeros_like"
globals().update(from_table("", _MOVING, moving_strings), **from_table("", _NUMERIC))
size = operation("", "size", gives_sizes=True)(moving_strings(TABLE["size"]))


_shape = operation("", "shape", gives_sizes=True)(moving_strings(TABLE["shape"]))


@functools.wraps(_shape)
def shape(input: Any, out_type: Any = None, name: str | None = None) -> Any:
    if not values_are_readable() and not is_symbol(input):
        return TracedShape(ops.shape(input), dtypes.standardize_dtype(out_type or "int32"))
    return _shape(input, out_type=out_type)


_unstack = from_table("", "unstack", moving_strings)["unstack"]


@functools.wraps(_unstack)
def unstack(value: Any, num: Any = None, axis: int = 0, name: str | None = None) -> list[Tensor]:
    is_sizes = isinstance(value, TracedShape) or (is_symbol(value) and value.holds_sizes)
    return list(value) if is_sizes else _unstack(value, num, axis)  # Each item stays a size.


@operation(gives_sizes=True)
@moving_strings
def rank(input: Any) -> Tensor:
    return tensor(ops.ndim(input))


def _wants_strings(value: Any, dtype: Any) -> bool:
    if dtype is None:
        return text.is_text(value) or text.holds_text(value)
    if (dtypes.standardize_dtype(dtype) == "string") != text.holds_text(value) and np.size(value):
        fix = "Use tf.strings.to_number or tf.strings.as_string."
        raise TypeError(f"Got {value!r:.60}, which is not of dtype {dtype}. {fix}")
    return dtypes.standardize_dtype(dtype) == "string"


def _as_strings(value: Any) -> Any:
    return strings(value if is_strings(value) else np.array(value, object))


@operation()
def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None) -> Tensor:
    if not kernels.is_tensor(value) and _wants_strings(value, dtype):
        return _as_strings(value)
    return TABLE["convert_to_tensor"](value, dtype, dtype_hint)


@operation()
def constant(value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    x = convert_to_tensor(value, dtype)
    if shape is None:
        return x
    is_one = math.prod(ops.shape(x)) == 1
    reshape = moving_strings(TABLE["reshape"])
    return moving_strings(TABLE["fill"])(shape, reshape(x, [])) if is_one else reshape(x, shape)


@operation()
def cast(x: Any, dtype: Any) -> Tensor:
    is_number = kernels.is_tensor(x) and dtype != "string"
    return _as_strings(x) if not is_number and _wants_strings(x, dtype) else TABLE["cast"](x, dtype)


@operation()
def saturate_cast(value: Any, dtype: Any) -> Tensor:
    return ops.saturate_cast(tensor(value), dtypes.standardize_dtype(dtype))


@operation()
def bitcast(input: Any, type: Any) -> Tensor:
    x, dtype = tensor(input), dtypes.standardize_dtype(type)
    old, new = map(dtypes.size_in_bytes, (kernels.dtype(x), dtype))
    y = kernels.reinterpret(x[..., None] if old >= new else x, dtype)
    return y if old > new else ops.squeeze(y, -1)


@operation()
def ensure_shape(x: Any, shape: Any) -> Tensor:
    x = x if is_strings(x) else tensor(x)
    TensorShape(np.shape(x) if is_strings(x) else x.shape).assert_is_compatible_with(shape)
    return x


@operation()
def eye(
    num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = "float32"
) -> Tensor:
    x = ops.eye(ints(num_rows), ints(num_columns), dtype=dtype)
    return x if batch_shape is None else ops.tile(x, (*ints(batch_shape), 1, 1))


@operation()
def linspace(start: Any, stop: Any, num: Any, axis: int = 0) -> Tensor:
    start, stop = alike(start, stop)
    dtype = kernels.dtype(start) if dtypes.is_float(start.dtype) else "float64"
    return ops.linspace(start, stop, num, dtype=dtype, axis=axis)


@operation()
def meshgrid(*args: Any, indexing: str = "xy") -> list[Tensor]:
    return ops.meshgrid(*map(tensor, args), indexing=indexing)


@operation()
@moving_strings
def boolean_mask(tensor: Any, mask: Any, axis: Any = None) -> Tensor:
    before = [builtins.slice(None)] * ((ints(axis) or 0) % ops.ndim(tensor))
    return ops.get_item(tensor, (*before, ops.cast(mask, "bool")))


@operation()
def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = "bool") -> Tensor:
    lengths = tensor(lengths)
    most = arguments.slot_count(lengths - 1) if maxlen is None else ints(maxlen)
    return ops.cast(ops.arange(most) < lengths[..., None], dtype)


@operation()
def reverse_sequence(input: Any, seq_lengths: Any, seq_axis: int, batch_axis: Any = None) -> Tensor:
    x = ops.moveaxis(input, (batch_axis or 0, seq_axis), (0, 1))
    steps, lengths = ops.arange(x.shape[1])[None], tensor(seq_lengths)[:, None]
    y = TABLE["gather"](x, ops.where(steps < lengths, lengths - 1 - steps, steps), batch_dims=1)
    return ops.moveaxis(y, (0, 1), (batch_axis or 0, seq_axis))


@operation()
def scatter_nd(indices: Any, updates: Any, shape: Any) -> Tensor:
    return ops.scatter(tensor(indices), updates, ints(shape))


def _scattering(kind: str) -> Any:
    def scatter(tensor: Any, indices: Any, updates: Any) -> Tensor:
        updates = ops.negative(updates) if kind == "sub" else updates
        reduction = {"update": None, "sub": "add"}.get(kind, kind)
        return ops.scatter_update(tensor, indices, updates, reduction)

    return operation("", f"tensor_scatter_nd_{kind}")(scatter)


tensor_scatter_nd_update, tensor_scatter_nd_add = _scattering("update"), _scattering("add")
tensor_scatter_nd_sub, tensor_scatter_nd_max = _scattering("sub"), _scattering("max")
tensor_scatter_nd_min = _scattering("min")


@operation()
def argsort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False
) -> Tensor:
    x = tensor(values)
    if checks.choice("sort", "direction", direction, ("ascending", "descending")) == "descending":
        x = -x if dtypes.is_float(x.dtype) else ~x
    return ops.argsort(x, axis)


@operation()
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    return ops.take_along_axis(values, argsort(values, axis, direction), axis)


@operation()
def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = "int32"
) -> Tensor:
    edges, x = alike(sorted_sequence, values)
    if edges.ndim == 1:
        return ops.cast(ops.searchsorted(edges, x, side), out_type)
    rows = zip(ops.unstack(edges), ops.unstack(x), strict=True)
    return ops.stack([searchsorted(*row, side, out_type) for row in rows])


@operation()
@moving_strings
def unique_with_counts(x: Any, out_idx: Any = "int32") -> UniqueWithCounts:
    x = tensor(x)
    _, first, places, counts = np.unique(as_array(x), True, True, True)
    order = np.argsort(first)  # TensorFlow keeps the order in which values first occur.
    numbers = (tensor(y, out_idx) for y in (np.argsort(order)[places], counts[order]))
    return UniqueWithCounts(ops.take(x, first[order]), *numbers)


@operation()
def unique(x: Any, out_idx: Any = "int32") -> Unique:
    return Unique(*unique_with_counts(x, out_idx=out_idx)[:2])


@operation()
def dynamic_partition(data: Any, partitions: Any, num_partitions: int) -> list[Tensor]:
    return [ops.get_item(data, tensor(partitions) == i) for i in builtins.range(num_partitions)]


@operation()
def dynamic_stitch(indices: Any, data: Any) -> Tensor:
    data = alike(*data)
    rest = data[0].shape[ops.ndim(indices[0]) :]
    places = ops.concatenate([ops.reshape(ids, (-1, 1)) for ids in indices])
    rows = ops.concatenate([ops.reshape(x, (-1, *rest)) for x in data])
    empty = ops.zeros((arguments.slot_count(places), *rest), rows.dtype)
    return ops.scatter_update(empty, places, rows)


@operation()
def unravel_index(indices: Any, dims: Any) -> Tensor:
    return ops.cast(ops.stack(ops.unravel_index(indices, ints(dims))), ops.dtype(indices))


@operation()
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: int = 100, dtype: Any = "int32"
) -> Tensor:
    x, (low, high) = ops.cast(ops.ravel(values), "float64"), ints(value_range)
    bins = ops.clip(ops.floor((x - low) * (nbins / (high - low))), 0, nbins - 1)
    return ops.cast(ops.bincount(ops.cast(bins, "int32"), minlength=nbins), dtype)


@operation()
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None) -> Tensor:
    x, most = alike(t, clip_norm)
    return x * most / ops.maximum(ops.norm(x, None, _axes(axes), True), most)


_axes = axes


@operation("linalg")
def global_norm(t_list: Any) -> Tensor:
    squares = [ops.sum(ops.square(x)) for x in t_list if x is not None]
    return ops.sqrt(ops.sum(ops.stack(squares)))


@operation()
def clip_by_global_norm(t_list: Any, clip_norm: Any, use_norm: Any = None) -> tuple[list, Tensor]:
    norm, most = alike(global_norm(t_list) if use_norm is None else use_norm, clip_norm)
    scale = ops.minimum(most / norm, 1.0) + (norm - norm)  # NaN for a norm that is not finite.
    return [None if x is None else ops.multiply(x, scale) for x in t_list], norm


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The shape that two known shapes broadcast to."""
    return TensorShape(np.broadcast_shapes(shape_of(shape_x), shape_of(shape_y)))


@operation()
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    return tensor(list(np.broadcast_shapes(ints(shape_x), ints(shape_y))), "int32")


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The values as an array, or None for a symbolic or traced tensor."""
    if is_symbol(tensor) or (is_tracing() and any(map(_is_unknown, nest.flatten(tensor)))):
        return None
    return tensor.numpy() if hasattr(tensor, "numpy") else tensor


def _is_unknown(x: Any) -> bool:
    return is_free(x) or kernels.is_tensor(x) or isinstance(x, Operand)


__all__ = [*offered_in(globals(), ""), "broadcast_static_shape", "get_static_value"]
