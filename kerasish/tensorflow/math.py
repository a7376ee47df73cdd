"""`tf.math`."""

from collections.abc import Callable
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Tensor
from kerasish.formats.tensorflow.functions import TABLE, alike, axes, conjugated, ints, tensor
from kerasish.ops import arguments
from kerasish.tensorflow.tensors import from_table, moving_strings, operation
from kerasish.tensors.convert import as_float

_FROM_TABLE = """abs acos add add_n argmax argmin asin atan atan2 ceil cos cosh cumprod cumsum
    divide divide_no_nan erf exp expm1 floor floordiv floormod greater greater_equal is_finite
    is_inf is_nan l2_normalize less less_equal log log1p log_sigmoid log_softmax logical_and
    logical_not logical_or logical_xor maximum minimum mod multiply negative pow realdiv reciprocal
    reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_std
    reduce_sum reduce_variance round rsqrt sigmoid sign sin sinh softmax softplus softsign sqrt
    square squared_difference subtract tan tanh top_k truediv"""
globals().update(from_table("math", _FROM_TABLE))
globals().update(from_table("math", "equal not_equal", moving_strings))


def _is_complex(x: Tensor) -> bool:
    return kernels.dtype(x).startswith("complex")


def _imaginary(x: Tensor) -> Tensor:
    return kernels.special("imag", x) if _is_complex(x) else ops.zeros_like(x)


def _real(x: Tensor) -> Tensor:
    return kernels.special("real", x) if _is_complex(x) else x


def _special(name: Any) -> Callable[..., Tensor]:
    return lambda *operands: kernels.special(name, *map(as_float, operands))


def _unless_zero(x: Tensor, function: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
    """`x * function(y)`, which is 0 wherever `x` is."""
    return x * function(ops.where(x == 0, 1, y))


_UNARY: dict[str, Callable[..., Tensor]] = {
    "acosh": _special("arccosh"), "asinh": _special("arcsinh"), "atanh": _special("arctanh"),
    "erfc": _special("erfc"), "erfinv": _special("erfinv"), "lgamma": _special("lgamma"),
    "bessel_i0": _special("i0"), "rint": ops.round, "conj": conjugated, "real": _real,
    "imag": _imaginary, "angle": lambda x: ops.arctan2(_imaginary(x), _real(x)),
    "invert_permutation": lambda x: ops.cast(ops.argsort(x), x.dtype),
    "reciprocal_no_nan": lambda x: ops.divide_no_nan(1, x),
    "ndtri": lambda x: 2**0.5 * _special("erfinv")(2 * x - 1),
}  # fmt: skip
_BINARY: dict[str, Callable[..., Tensor]] = {
    "igamma": _special("gammainc"),
    "nextafter": _special("nextafter"),
    "scalar_mul": ops.multiply,
    "multiply_no_nan": lambda x, y: _unless_zero(y, lambda z: z, x),
    "xlogy": lambda x, y: _unless_zero(x, ops.log, y),
    "xlog1py": lambda x, y: _unless_zero(x, ops.log1p, y),
    "xdivy": lambda x, y: _unless_zero(x, ops.reciprocal, y),
}


def elementwise(module: str, name: str, function: Callable[..., Tensor], count: int) -> Any:
    """`tf.<module>.<name>`, of one or two tensors."""

    def unary(x: Any) -> Tensor:
        return function(tensor(x))

    def binary(x: Any, y: Any) -> Tensor:
        return function(*alike(x, y))

    return operation(module, name)(unary if count == 1 else binary)


globals().update({name: elementwise("math", name, f, 1) for name, f in _UNARY.items()})
globals().update({name: elementwise("math", name, f, 2) for name, f in _BINARY.items()})


@operation("", "complex")
def complex_of(real: Any, imag: Any) -> Tensor:
    return kernels.special("complex", *alike(real, imag))


@operation("math")
def count_nonzero(
    input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = "int64"
) -> Tensor:
    return ops.cast(ops.sum(ops.cast(input, "bool"), axes(axis), bool(keepdims)), dtype)


@operation("math")
def zero_fraction(value: Any) -> Tensor:
    return ops.mean(ops.cast(ops.equal(value, 0), "float32"))


@operation("math")
def reduce_euclidean_norm(input_tensor: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return ops.norm(input_tensor, None, axes(axis), keepdims)


@operation("math")
def in_top_k(targets: Any, predictions: Any, k: Any) -> Tensor:
    return ops.in_top_k(targets, predictions, ints(k))


@operation("math")
def polyval(coeffs: Any, x: Any) -> Tensor:
    x, *coeffs = alike(x, *coeffs)
    total = ops.zeros_like(x)
    for coefficient in coeffs:
        total = total * x + coefficient
    return total


@operation("math")
def bincount(
    arr: Any, weights: Any = None, minlength: Any = None, maxlength: Any = None,
    dtype: Any = "int32", axis: Any = None, binary_output: bool = False,
) -> Tensor:  # fmt: skip
    ids, given = tensor(arr), None if weights is None else tensor(weights)
    if axis in (None, 0):
        ids, given = ops.ravel(ids), given if given is None else ops.ravel(given)
    counts = ops.bincount(ids, given, ints(minlength) or 0)[..., : ints(maxlength)]
    return ops.cast(
        counts > 0 if binary_output else counts, dtype if given is None else given.dtype
    )


@operation("math")
def confusion_matrix(
    labels: Any, predictions: Any, num_classes: Any = None, weights: Any = None,
    dtype: Any = "int32",
) -> Tensor:  # fmt: skip
    pair = [ops.cast(tensor(x), "int64") for x in (labels, predictions)]
    pair = [x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x for x in pair]
    if pair[0].ndim != 1 or pair[0].shape != pair[1].shape:
        raise ValueError(
            f"confusion_matrix: got shapes {tuple(pair[0].shape)} and {tuple(pair[1].shape)}, "
            "expected two vectors of one length. Take the argmax of probabilities first."
        )
    places = ops.stack(pair, 1)
    count = arguments.slot_count(places) if num_classes is None else ints(num_classes)
    places = arguments.checked_ids(places, count, "confusion_matrix", "class", "")
    return ops.scatter(places, tensor(1 if weights is None else weights, dtype), (count, count))


def _segments(kind: str, data: Any, segment_ids: Any, num_segments: Any) -> Tensor:
    """As the unsorted functions have it: an empty segment's maximum is the least finite value."""
    x, count = tensor(data), ints(num_segments)
    if kind in ("max", "min"):
        turned = (lambda y: y) if kind == "max" else _reversed_order
        y = turned(ops.segment_max(turned(x), segment_ids, count))
        return ops.where(_sizes(x, segment_ids, count) == 0, ops.nan_to_num(y), y)
    total = ops.segment_sum(x, segment_ids, count)
    if kind == "sum":
        return total
    sizes = ops.maximum(_sizes(x, segment_ids, count), 1)
    return ops.cast(total / (sizes if kind == "mean" else ops.sqrt(sizes)), x.dtype)


def _reversed_order(x: Tensor) -> Tensor:
    return -x if dtypes.is_float(x.dtype) else ~x


def _sizes(x: Tensor, segment_ids: Any, count: Any) -> Tensor:
    return ops.segment_sum(ops.ones_like(x, "int32"), segment_ids, count)


def _segment_functions(kind: str) -> dict[str, Any]:
    def unsorted(data: Any, segment_ids: Any, num_segments: Any) -> Tensor:
        return _segments(kind, data, segment_ids, num_segments)

    def ordered(data: Any, segment_ids: Any) -> Tensor:
        y = _segments(kind, data, segment_ids, None)
        return ops.where(_sizes(tensor(data), segment_ids, None) == 0, 0, y)

    found = {f"unsorted_segment_{kind}": unsorted, f"segment_{kind}": ordered}
    return {name: operation("math", name)(function) for name, function in found.items()}


for _kind in "sum", "mean", "max", "min", "sqrt_n":
    globals().update(_segment_functions(_kind))
accumulate_n = operation("math", "accumulate_n")(TABLE["add_n"])
