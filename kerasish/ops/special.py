"""The rarer functions of each element: special functions, signs, and the bits of integers."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from kerasish.backend.numerics import Special
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import DType, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.ops import elementwise, reductions
from kerasish.ops.arguments import alike
from kerasish.ops.elementwise import BinaryOp, UnaryOp, named_op, where
from kerasish.tensors.convert import as_float, as_tensor


def _of_floats(name: Special, *operands: Any) -> Tensor:
    floats = [*map(as_float, alike(operands))]
    dtype = kernels.dtype(floats[0])
    if name != "nextafter":  # Several have no 16-bit kernel.
        floats = [kernels.cast(x, dtypes.at_least_32(dtype)) for x in floats]
    return kernels.cast(kernels.special(name, *floats), dtype)


def _integers(owner: str, *operands: Any, bools: bool = False) -> list[Tensor]:
    tensors = alike(operands)
    dtype = kernels.dtype(tensors[0])
    if dtype not in dtypes.INTEGERS and not (bools and dtype == "bool"):
        raise TypeError(f"{owner}: got dtype {dtype}, expected integers. Cast with ops.cast.")
    return tensors


class _BitwiseOp(Protocol):
    def __call__(self, x: Any, y: Any) -> Tensor: ...


def _unary(name: Special, doc: str) -> UnaryOp:
    return named_op(lambda x: _of_floats(name, x), name, doc)


def _binary(name: Special, doc: str) -> BinaryOp:
    return named_op(lambda x1, x2: _of_floats(name, x1, x2), name, doc)


def _bitwise(name: Special, doc: str) -> _BitwiseOp:
    bools = "shift" not in name
    return named_op(
        lambda x, y: kernels.special(name, *_integers(name, x, y, bools=bools)), name, doc
    )


arccosh = _unary("arccosh", "The inverse of `cosh`, or NaN below 1.")
arcsinh = _unary("arcsinh", "The inverse of `sinh`.")
arctanh = _unary("arctanh", "The inverse of `tanh`, or NaN outside -1 to 1.")
erfc = _unary("erfc", "`1 - erf(x)`, which is accurate for large `x`.")
erfinv = _unary("erfinv", "The inverse of `erf`, or NaN outside -1 to 1.")
exp2 = _unary("exp2", "`2 ** x`, as floats.")
i0 = _unary("i0", "The modified Bessel function of the first kind and order 0.")
lgamma = _unary("lgamma", "The logarithm of the absolute value of the gamma function.")
sinc = _unary("sinc", "`sin(pi * x) / (pi * x)`, and 1 at 0.")
copysign = _binary("copysign", "The size of `x1` with the sign of `x2`, as floats.")
gammainc = _binary(
    "gammainc", "The regularised lower incomplete gamma function of `x1`, up to `x2`."
)
hypot = _binary("hypot", "`sqrt(x1 ** 2 + x2 ** 2)`, without overflow in the squares.")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow.")
logaddexp2 = _binary("logaddexp2", "`log2(2 ** x1 + 2 ** x2)`, without overflow.")
nextafter = _binary("nextafter", "The float next to `x1` in the direction of `x2`.")
bitwise_and = _bitwise("bitwise_and", "The bits that both integers or bools have.")
bitwise_or = _bitwise("bitwise_or", "The bits that either integer or bool has.")
bitwise_xor = _bitwise("bitwise_xor", "The bits that exactly one of two integers or bools has.")
left_shift = bitwise_left_shift = _bitwise("left_shift", "`x << y`, for integers.")
right_shift = bitwise_right_shift = _bitwise(
    "right_shift", "`x >> y`, for integers. The sign stays."
)


@op
def bitwise_not(x: Any) -> Tensor:
    """Every bit flipped."""
    return kernels.special("bitwise_not", *_integers("bitwise_not", x, bools=True))


bitwise_invert = bitwise_not


@op
def gcd(x1: Any, x2: Any) -> Tensor:
    """The greatest common divisor."""
    return kernels.special("gcd", *_integers("gcd", x1, x2))


@op
def lcm(x1: Any, x2: Any) -> Tensor:
    """The least common multiple."""
    x1, x2 = _integers("lcm", x1, x2)
    return abs(elementwise.floor_divide(x1, elementwise.maximum(gcd(x1, x2), 1)) * x2)


@op
def fmod(x1: Any, x2: Any) -> Tensor:
    """The remainder that has the sign of `x1`."""
    x1, x2, _ = alike((x1, x2, 0))  # The 0 makes integers of bools.
    return kernels.special("fmod", x1, elementwise.maximum(x2, 1) if is_dry_run() else x2)


@op
def trunc(x: Any) -> Tensor:
    """Rounded towards 0."""
    x = as_tensor(x)
    return _of_floats("trunc", x) if kernels.dtype(x) in dtypes.FLOATS else x


@op
def signbit(x: Any) -> Tensor:
    """Whether the sign is negative, as it is for -0.0."""
    return kernels.special("signbit", as_float(x))


@op
def fabs(x: Any) -> Tensor:
    """`abs`, as floats."""
    return abs(as_float(x))


@op
def cbrt(x: Any) -> Tensor:
    """The real cube root."""
    x = as_float(x)
    return elementwise.sign(x) * elementwise.root(abs(x), 3)


@op
def deg2rad(x: Any) -> Tensor:
    """Degrees as radians."""
    return elementwise.multiply(as_float(x), math.pi / 180)


@op
def rad2deg(x: Any) -> Tensor:
    """Radians as degrees."""
    return elementwise.multiply(as_float(x), 180 / math.pi)


@op
def float_power(x1: Any, x2: Any) -> Tensor:
    """`power`, as floats."""
    return elementwise.power(*map(as_float, alike((x1, x2))))


@op
def ldexp(x1: Any, x2: Any) -> Tensor:
    """`x1 * 2 ** x2`, for integers `x2`."""
    x1, (x2,) = as_float(x1), _integers("ldexp", x2)
    x2 = kernels.clip(kernels.cast(x2, "float64"), -2100, 2100)
    third = elementwise.floor(x2 / 3)  # The whole factor may overflow where the product does not.
    y = kernels.cast(x1, "float64") * exp2(third) * exp2(third) * exp2(x2 - 2 * third)
    return as_tensor(y, kernels.dtype(x1))


@op
def heaviside(x1: Any, x2: Any) -> Tensor:
    """0 where `x1` is negative, `x2` where it is 0, and 1 where it is positive."""
    x1, x2 = map(as_float, alike((x1, x2)))
    return where(x1 == 0, x2, where(x1 > 0, 1, where(x1 < 0, 0, x1)))


def _without_nan(choose: Callable[..., Tensor], x1: Any, x2: Any) -> Tensor:
    x1, x2 = alike((x1, x2))
    return where(elementwise.isnan(x1), x2, choose(x1, where(elementwise.isnan(x2), x1, x2)))


@op
def fmax(x1: Any, x2: Any) -> Tensor:
    """`maximum`, except that a number wins over a NaN."""
    return _without_nan(elementwise.maximum, x1, x2)


@op
def fmin(x1: Any, x2: Any) -> Tensor:
    """`minimum`, except that a number wins over a NaN."""
    return _without_nan(elementwise.minimum, x1, x2)


@op
def isposinf(x: Any) -> Tensor:
    """Whether each element is infinity."""
    return elementwise.equal(as_float(x), math.inf)


@op
def isneginf(x: Any) -> Tensor:
    """Whether each element is minus infinity."""
    return elementwise.equal(as_float(x), -math.inf)


@op
def allclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds throughout."""
    return reductions.all(elementwise.isclose(x1, x2, rtol, atol, equal_nan))


def _limits(dtype: str) -> tuple[float, float]:
    if dtype in dtypes.FLOATS:
        return -elementwise.GREATEST[dtype], elementwise.GREATEST[dtype]
    return (0, 1) if dtype == "bool" else dtypes.exact_range(dtype)


@op
def saturate_cast(x: Any, dtype: DType) -> Tensor:
    """`cast`, with values beyond the range of `dtype` at its ends instead of wrapped around."""
    x, dtype = as_tensor(x), dtypes.standardize_dtype(dtype)
    source = kernels.dtype(x)
    if source == "bool":
        return kernels.cast(x, dtype)
    (low, high), (least, greatest) = _limits(dtype), _limits(source)
    if source not in dtypes.FLOATS:
        return kernels.cast(kernels.clip(x, int(max(low, least)), int(min(high, greatest))), dtype)
    x = kernels.cast(x, "float64")
    if dtype not in ("int64", "uint64"):
        return kernels.cast(kernels.clip(x, low, high), dtype)
    inside = kernels.clip(x, float(low), math.nextafter(2.0**63, 0))  # No float is 2**63 - 1.
    return where(x >= 2.0**63, 2**63 - 1, kernels.cast(inside, dtype))


@op
def view(x: Any, dtype: DType = None) -> Tensor:
    """The same bytes read as `dtype`. The last axis takes up a difference in width."""
    x = as_tensor(x)
    old, dtype = kernels.dtype(x), dtypes.standardize_dtype(dtype or kernels.dtype(x))
    width, new_width = map(dtypes.size_in_bytes, (old, dtype))
    if width != new_width and (not x.ndim or x.shape[-1] * width % new_width):
        raise ValueError(
            f"view: got {old} of shape {tuple(x.shape)}, expected a last axis that fills a whole "
            f"number of {dtype}."
        )
    return x if dtype == old else kernels.reinterpret(x, dtype)
