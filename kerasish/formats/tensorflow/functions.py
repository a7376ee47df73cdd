"""TensorFlow's functions by the last part of their names, with TensorFlow's parameters."""

import builtins
import collections
import functools
import importlib
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import activations, ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, nest, registry
from kerasish.base.sizes import is_empty, is_free
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow import protos, resampling
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.tracing import is_tracing
from kerasish.ops import arguments
from kerasish.tensors.convert import as_array, as_tensor, cast_if_exact

TABLE: dict[str, Callable[..., Any]] = {
    "kerasish>padded_pool": resampling.padded_pool,
    "kerasish>corner_upsampling": resampling.corner_upsampling,
}
# In other modules the same last name means something else, as in `tf.random.shuffle`.
_MODULES = (
    "", "math", "nn", "linalg", "image", "__operators__", "compat.v1", "compat.v1.nn",
    "compat.v1.math", "compat.v1.image",
)  # fmt: skip
_OTHER_MEANINGS = "compat.v1.image.resize", "image.transpose"
_OFFERING = "", "bitwise", "debugging", "image", "linalg", "math", "nn", "random", "signal"
signature = functools.cache(inspect.signature)


def find(name: str, layer_name: str = "") -> Callable[..., Any] | None:
    """The user's function for this op or for this layer, else ours."""
    custom = registry.custom_objects()
    module, _, last = name.rpartition(".")
    ours = TABLE.get(last) if module in _MODULES and name not in _OTHER_MEANINGS else None
    return custom.get(layer_name) or ours or custom.get(name) or offered(name)


def offered(path: str) -> Callable[..., Any] | None:
    """`tf.<path>` of `kerasish.tensorflow`, if it is a function that only computes."""
    module, _, name = path.rpartition(".")
    if module not in _OFFERING:
        return None
    root = importlib.import_module("kerasish.tensorflow")
    found = getattr(getattr(root, module, None) if module else root, name, None)
    return found if inspect.isfunction(found) and "_kerasish_tensorflow" in vars(found) else None


def _function(function: Callable[..., Any]) -> Callable[..., Any]:
    TABLE[function.__name__.lstrip("_")] = function
    return function


def ints(value: Any) -> Any:
    """Sizes and axes as Python's, also where an op has computed them."""

    def read(x: Any) -> Any:
        if kernels.is_tensor(x) and is_tracing():
            return [read(item) for item in x] if x.ndim else x.item()
        is_array = kernels.is_tensor(x) or isinstance(x, np.ndarray | np.generic)
        return as_array(x).tolist() if is_array else x

    return nest.map_leaves(read, value)


def axes(axis: Any) -> Any:
    axis = ints(axis)
    return tuple(axis) if isinstance(axis, list | range) else axis


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """As TensorFlow converts: an array keeps its dtype, and a list may hold tensors and sizes."""
    if is_free(value):
        value = arguments.alike([value])[0]
    elif isinstance(value, list | tuple):
        if any(kernels.is_tensor(x) or is_free(x) for x in nest.flatten(value)):
            value = ops.stack(alike(*value))
    elif dtype is None and isinstance(value, np.ndarray | np.generic):
        dtype = value.dtype if value.dtype.kind == "f" else None
    return as_tensor(value, dtype)


def alike(*values: Any) -> list[Tensor]:
    """A constant takes the dtype of the tensors beside it, unless that would truncate it."""
    dtype = next((kernels.dtype(x) for x in nest.flatten(values) if kernels.is_tensor(x)), None)

    def adopted(value: Any) -> Any:
        if kernels.is_tensor(value) or type(value) in arguments.NUMBERS or is_free(value):
            return value
        if dtype in dtypes.FLOATS:
            return tensor(value, dtype)
        x = tensor(value)
        is_whole = kernels.dtype(x) in dtypes.INTEGERS or is_empty(x)
        return cast_if_exact(x, dtype) if dtype in dtypes.INTEGERS and is_whole else x

    return arguments.alike(map(adopted, values))


TopK = collections.namedtuple("TopK", "values indices")


# --- Element by element.


def _apply_unary(function: Callable[[Any], Tensor], x: Any) -> Tensor:
    return function(x)


def _apply_binary(function: Callable[[Any, Any], Tensor], x: Any, y: Any) -> Tensor:
    return function(*alike(x, y))


def _squared_difference(x: Tensor, y: Tensor) -> Tensor:
    return ops.square(x - y)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    is_wide = kernels.dtype(x) in ("int32", "int64")
    return ops.divide(ops.cast(x, "float64") if is_wide else x, y)


def _extreme(wins: Callable[[Any, Any], Tensor], x: Tensor, y: Tensor) -> Tensor:
    """At a tie the whole gradient goes to `x`."""
    return ops.where(ops.logical_or(wins(x, y), x != x), x, y)


def conjugated(x: Tensor) -> Tensor:
    return kernels.special("conj", x) if kernels.dtype(x).startswith("complex") else x


_SAME_UNARY = (
    "abs ceil cos cosh elu erf exp expm1 floor log log1p log_sigmoid logical_not negative "
    "reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin sinh softplus sqrt square "
    "stop_gradient tan tanh"
)
_UNARY = {name: getattr(ops, name) for name in _SAME_UNARY.split()} | {
    "acos": ops.arccos, "asin": ops.arcsin, "atan": ops.arctan, "is_nan": ops.isnan,
    "is_inf": ops.isinf, "is_finite": ops.isfinite, "swish": ops.silu, "identity": ops.copy,
    "softsign": activations.softsign,
}  # fmt: skip
_SAME_BINARY = (
    "add divide_no_nan equal greater greater_equal less less_equal logical_and logical_or "
    "logical_xor mod multiply not_equal subtract"
)
_BINARY: dict[str, Callable[..., Any]] = {x: getattr(ops, x) for x in _SAME_BINARY.split()} | {
    "divide": _divide, "truediv": _divide, "realdiv": ops.divide, "floordiv": ops.floor_divide,
    "floor_div": ops.floor_divide, "maximum": functools.partial(_extreme, ops.greater_equal),
    "minimum": functools.partial(_extreme, ops.less_equal),
    "floormod": ops.mod, "pow": ops.power, "squared_difference": _squared_difference,
}  # fmt: skip
TABLE |= {name: functools.partial(_apply_unary, f) for name, f in _UNARY.items()}
TABLE |= {name: functools.partial(_apply_binary, f) for name, f in _BINARY.items()}


@_function
def _eq(self: Any, other: Any) -> Tensor:
    return ops.equal(*alike(self, other))


@_function
def _ne(self: Any, other: Any) -> Tensor:
    return ops.not_equal(*alike(self, other))


@_function
def _atan2(y: Any, x: Any) -> Tensor:
    return ops.arctan2(*alike(y, x))


@_function
def _add_n(inputs: Any) -> Tensor:
    return functools.reduce(operator.add, alike(*inputs))


@_function
def _bias_add(value: Any, bias: Any, data_format: str | None = None) -> Tensor:
    value, bias = alike(value, bias)
    trailing = value.ndim - 2 if (data_format or "").startswith("NC") else 0
    return value + ops.reshape(bias, (-1, *[1] * trailing))


@_function
def _cast(x: Any, dtype: str) -> Tensor:
    x = tensor(x) if is_free(x) or isinstance(x, list | tuple) else x
    if ops.dtype(x).startswith("complex") and not str(dtype).count("complex"):
        x = kernels.special("real", as_tensor(x))
    return ops.cast(x, dtype)


@_function
def _convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None) -> Tensor:
    if kernels.is_tensor(value) or (dtype or dtype_hint) is None:
        return tensor(value, dtype)
    is_whole = dtypes.standardize_dtype(dtype or dtype_hint) in dtypes.INTEGERS
    if is_whole and not isinstance(value, np.ndarray):
        natural = tensor(value)
        if kernels.dtype(natural) in dtypes.FLOATS and arguments.first_fractional(natural):
            if dtype is None:
                return natural
            raise TypeError(f"Got {value!r:.60}, which {dtype} cannot hold. Use tf.cast to cut it.")
    return tensor(value, dtype or dtype_hint)


@_function
def _clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any) -> Tensor:
    t, least, most = alike(t, clip_value_min, clip_value_max)
    return _BINARY["maximum"](_BINARY["minimum"](t, most), least)


@_function
def _where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None and y is None:
        return ops.cast(ops.transpose(ops.nonzero(condition)), "int64")
    return ops.where(condition, *alike(x, y))


@_function
def _leaky_relu(features: Any, alpha: float = 0.2) -> Tensor:
    return ops.leaky_relu(features, ints(alpha))


@_function
def _gelu(features: Any, approximate: bool = False) -> Tensor:
    return ops.gelu(features, approximate)


@_function
def _softmax(logits: Any, axis: Any = None) -> Tensor:
    return ops.softmax(logits, -1 if axis is None else axis)


@_function
def _log_softmax(logits: Any, axis: Any = None) -> Tensor:
    return ops.log_softmax(logits, -1 if axis is None else axis)


# --- Along axes.


def _reduce(function: Any, input_tensor: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    x = tensor(input_tensor)
    y, dtype = function(x, axes(axis), bool(keepdims)), kernels.dtype(x)
    return ops.cast(y, dtype) if dtype in dtypes.INTEGERS and function in _KEEP_INTEGERS else y


def _mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if kernels.dtype(x) not in dtypes.INTEGERS:
        return ops.mean(x, axis, keepdims)
    total = ops.sum(ops.cast(x, "int64"), axis, keepdims)
    count = math.prod(x.shape[i] for i in arguments.some_axes(axis, x.ndim))
    return ops.sign(total) * (abs(total) // count)


_REDUCTIONS = {name: name for name in "all any logsumexp max min prod std sum".split()}  # noqa: SIM905
TABLE |= {
    f"reduce_{name}": functools.partial(_reduce, getattr(ops, ours))
    for name, ours in (_REDUCTIONS | {"variance": "var"}).items()
}
TABLE["reduce_mean"] = functools.partial(_reduce, _mean)
_KEEP_INTEGERS = _mean, ops.sum, ops.prod


def _ordered(x: Any) -> Tensor:
    x = tensor(x)
    return ops.cast(x, "uint8") if kernels.dtype(x) == "bool" else x


@_function
def _argmax(input: Any, axis: Any = None, output_type: str = "int64") -> Tensor:
    return ops.cast(ops.argmax(_ordered(input), ints(axis) or 0), output_type)


@_function
def _argmin(input: Any, axis: Any = None, output_type: str = "int64") -> Tensor:
    return ops.cast(ops.argmin(_ordered(input), ints(axis) or 0), output_type)


def _running(
    scan: Any, start: int, x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    x, axis = arguments.along(tensor(x), ints(axis))
    y = scan(ops.flip(x, axis) if reverse else x, axis)
    if exclusive:
        y = ops.pad(y, [(int(i == axis), 0) for i in range(y.ndim)], constant_values=start)
        y = arguments.on_axis(y, axis, builtins.slice(-1))
    return ops.flip(y, axis) if reverse else y


TABLE["cumsum"] = functools.partial(_running, ops.cumsum, 0)
TABLE["cumprod"] = functools.partial(_running, ops.cumprod, 1)


@_function
def _l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, dim: Any = None) -> Tensor:
    x = tensor(x)
    squares = ops.sum(ops.square(x), axes(dim if axis is None else axis), keepdims=True)
    return x * ops.rsqrt(ops.maximum(squares, epsilon))


@_function
def _norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Tensor:
    x, axis, order = as_tensor(tensor), axes(axis), None if ord in ("euclidean", "fro") else ord
    if axis is not None:
        return ops.norm(x, order, axis, bool(keepdims))
    return ops.reshape(ops.norm(ops.ravel(x), order), [1] * x.ndim if keepdims else [])


@_function
def _top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: str = "int32") -> TopK:
    values, indices = ops.top_k(input, ints(k))
    return TopK(values, ops.cast(indices, index_type))


@_function
def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,  # Hints that a dense matrix has many zeros.
    b_is_sparse: bool = False,
) -> Tensor:
    a, b = alike(a, b)
    a = _matrix_transpose(a, adjoint_a) if transpose_a or adjoint_a else a
    return ops.matmul(a, _matrix_transpose(b, adjoint_b) if transpose_b or adjoint_b else b)


@_function
def _tensordot(a: Any, b: Any, axes: Any) -> Tensor:
    a, b = alike(a, b)
    return ops.tensordot(a, b, ints(axes))


@_function
def _einsum(inputs: Any, equation: str) -> Tensor:
    return ops.einsum(equation, *alike(*inputs))


# --- Shapes.


@_function
def _shape(input: Any, out_type: Any = None) -> Tensor:
    return tensor(list(ops.shape(input)), out_type or "int32")


@_function
def _size(input: Any, out_type: Any = None) -> Tensor:
    return tensor(math.prod(ops.shape(input)), out_type or "int32")


@_function
def _reshape(tensor: Any, shape: Any) -> Tensor:
    return ops.reshape(alike(tensor)[0], ints(shape))


@_function
def _broadcast_to(input: Any, shape: Any) -> Tensor:
    return ops.broadcast_to(input, ints(shape))


@_function
def _transpose(a: Any, perm: Any = None, conjugate: bool = False) -> Tensor:
    return ops.transpose(conjugated(tensor(a)) if conjugate else a, ints(perm))


@_function
def _matrix_transpose(a: Any, conjugate: bool = False) -> Tensor:
    return ops.swapaxes(conjugated(tensor(a)) if conjugate else a, -1, -2)


@_function
def _expand_dims(input: Any, axis: Any) -> Tensor:
    return ops.expand_dims(tensor(input), axes(axis))


@_function
def _squeeze(input: Any, axis: Any = None, squeeze_dims: Any = None) -> Tensor:
    return ops.squeeze(input, axes(squeeze_dims or None if axis in (None, []) else axis))


@_function
def _concat(values: Any, axis: Any) -> Tensor:
    if not isinstance(values, list | tuple) or len(values) == 1:
        return tensor(values[0] if isinstance(values, list | tuple) else values)
    return ops.concatenate(alike(*values), ints(axis))


@_function
def _stack(values: Any, axis: int = 0) -> Tensor:
    if not isinstance(values, list | tuple) or not values:
        return ops.moveaxis(values, 0, axis)
    return ops.stack(alike(*values), axis)


@_function
def _unstack(value: Any, num: Any = None, axis: int = 0) -> list[Tensor]:
    return list(ops.unstack(value, num, axis))


@_function
def _split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None) -> list[Tensor]:
    sizes, axis = ints(num_or_size_splits), ints(axis)
    if isinstance(sizes, list | tuple):
        rest = ops.shape(value)[axis] - sum(size for size in sizes if size >= 0)
        if not is_free(rest) and (rest < 0 or (rest and min(sizes) >= 0)) and not is_dry_run():
            raise ValueError(f"split: got the sizes {sizes} for the shape {ops.shape(value)}.")
        sizes = np.cumsum([rest if size < 0 else size for size in sizes])[:-1].tolist()
    return list(ops.split(value, sizes, axis))


@_function
def _tile(input: Any, multiples: Any) -> Tensor:
    return ops.tile(input, ints(multiples))


@_function
def _repeat(input: Any, repeats: Any, axis: Any = None) -> Tensor:
    return ops.repeat(input, ints(repeats), axis)


@_function
def _reverse(tensor: Any, axis: Any) -> Tensor:
    return ops.flip(tensor, axes(axis))


@_function
def _roll(input: Any, shift: Any, axis: Any) -> Tensor:
    return ops.roll(input, axes(shift), axes(axis))


@_function
def _pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Tensor:
    fill = ints(constant_values) if mode.lower() == "constant" else None
    return ops.pad(tensor, ints(paddings), mode.lower(), fill)


# --- Picking.


@_function
def _getitem(tensor: Any, slice_spec: Any, var: Any = None) -> Tensor:
    def item(spec: Any) -> Any:
        if isinstance(spec, dict):
            return builtins.slice(spec["start"], spec["stop"], spec["step"])
        return ... if spec == "..." else spec

    if kernels.is_tensor(slice_spec) and kernels.dtype(slice_spec) == "bool":
        return ops.get_item(tensor, slice_spec)
    specs = ints(slice_spec if isinstance(slice_spec, list) else [slice_spec])
    return ops.get_item(tensor, tuple(map(item, specs)))


@_function
def _strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    begin, end, strides = ints([begin, end, strides])

    def item(i: int) -> Any:
        if (ellipsis_mask | new_axis_mask) >> i & 1:
            return ... if ellipsis_mask >> i & 1 else None
        if shrink_axis_mask >> i & 1:
            return begin[i]
        start = None if begin_mask >> i & 1 else begin[i]
        return builtins.slice(start, None if end_mask >> i & 1 else end[i], strides and strides[i])

    return ops.get_item(input_, tuple(map(item, range(len(begin)))))


@_function
def _slice(input_: Any, begin: Any, size: Any) -> Tensor:
    spans = zip(ints(begin), ints(size), strict=True)
    return ops.get_item(
        input_, tuple(builtins.slice(i, None if n < 0 else i + n) for i, n in spans)
    )


@_function
def _gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0
) -> Tensor:
    axis = batch_dims if axis is None else ints(axis)
    if not batch_dims:
        return ops.take(params, indices, axis)
    params, indices = tensor(params), tensor(indices)
    axis, count = axis % params.ndim, batch_dims + indices.ndim * (batch_dims < 0)
    before, after, picked = params.shape[:axis], params.shape[axis + 1 :], indices.shape[count:]
    spread = (*indices.shape[:count], *[1] * (axis - count), math.prod(picked), *[1] * len(after))
    found = ops.take_along_axis(params, ops.reshape(indices, spread), axis)
    return ops.reshape(found, (*before, *picked, *after))


@_function
def _gather_nd(params: Any, indices: Any, batch_dims: int = 0) -> Tensor:
    indices = arguments.as_indices(tensor(indices))
    rank = indices.ndim - 1
    rows = [arguments.spread(ops.arange(indices.shape[i]), [i], rank) for i in range(batch_dims)]
    return ops.get_item(params, (*rows, *ops.unstack(indices, axis=-1)))


# --- Making tensors.


def _named(dtype: Any) -> Any:
    """A dtype may be given by its number, as in `tf.zeros(1, 1)`."""
    return protos.dtype_of(dtype) if checks.is_int(dtype) else dtype


@_function
def _zeros_like(input: Any, dtype: Any = None) -> Tensor:
    return ops.zeros_like(input, dtype)


@_function
def _ones_like(input: Any, dtype: Any = None) -> Tensor:
    return ops.ones_like(input, dtype)


@_function
def _zeros(shape: Any, dtype: Any = "float32") -> Tensor:
    return ops.zeros(ints(shape), _named(dtype))


@_function
def _ones(shape: Any, dtype: Any = "float32") -> Tensor:
    return ops.ones(ints(shape), _named(dtype))


@_function
def _fill(dims: Any, value: Any) -> Tensor:
    return ops.copy(ops.broadcast_to(tensor(value), ints(dims)))


@_function
def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    bounds = [0, start, delta] if limit is None else [start, limit, delta]
    dtype = dtypes.standardize_dtype(
        dtype or kernels.dtype(arguments.alike(map(tensor, bounds))[0])
    )
    start, limit, delta = bounds = ints(bounds)
    if dtype == "float32" and not any(map(is_free, bounds)):  # Its rounding decides the length.
        start, limit, delta = np.array(bounds, dtype)
        count = max(math.ceil((limit - start) / delta), 0)
        return as_tensor(start + np.arange(count, dtype=dtype) * delta)
    return ops.arange(start, limit, delta, dtype)


@_function
def _one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Tensor:
    hot = ops.one_hot(indices, ints(depth), -1 if axis is None else axis, "bool")
    given = [x for x in (on_value, off_value) if x is not None]
    dtype = dtype or (kernels.dtype(alike(*given)[0]) if given else "float32")
    if not given:
        return ops.cast(hot, dtype)
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    return ops.where(hot, as_tensor(on, dtype), as_tensor(off, dtype))


# --- Images.


def _layout(data_format: str) -> str:
    return "channels_first" if data_format.startswith("NC") else "channels_last"


@_function
def _depth_to_space(input: Any, block_size: int, data_format: str = "NHWC") -> Tensor:
    if _layout(data_format) == "channels_last":
        return ops.depth_to_space(input, block_size, "channels_last")
    return ops.moveaxis(_depth_to_space(ops.moveaxis(input, 1, -1), block_size), -1, 1)


@_function
def _space_to_depth(input: Any, block_size: int, data_format: str = "NHWC") -> Tensor:
    if _layout(data_format) == "channels_last":
        return ops.space_to_depth(input, block_size, "channels_last")
    return ops.moveaxis(_space_to_depth(ops.moveaxis(input, 1, -1), block_size), -1, 1)


@_function
def _resize_bilinear(
    images: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return resampling.resize(images, ints(size), False, align_corners, half_pixel_centers)


@_function
def _resize_nearest_neighbor(
    images: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return resampling.resize(images, ints(size), True, align_corners, half_pixel_centers)
