"""Functions of each element. Two arguments broadcast, and their dtypes are promoted."""

import math
from typing import Any, Protocol, get_args

from kerasish.backend.interface import Binary, FloatUnary, Unary
from kerasish.backend.selection import kernels
from kerasish.base import dtypes
from kerasish.base.types import Function, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.op import op
from kerasish.graph.tracing import is_tracing
from kerasish.ops.arguments import NUMBERS, alike, dtype_with_number
from kerasish.ops.indexing import nonzero
from kerasish.tensors.convert import as_float, as_inexact, as_tensor

__all__ = [
    "abs",
    "absolute",
    "add",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "negative",
    "not_equal",
    "power",
    "reciprocal",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "where",
]  # fmt: skip


# Editors see these in place of the signatures of the ops that are made by a function.
class UnaryOp(Protocol):
    def __call__(self, x: Any) -> Tensor: ...


class BinaryOp(Protocol):
    def __call__(self, x1: Any, x2: Any) -> Tensor: ...


def named_op(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return op(function)


def _unary(name: Unary, doc: str) -> UnaryOp:
    convert = as_inexact if name in (*get_args(FloatUnary), "floor", "ceil") else as_tensor

    def apply(x: Any) -> Tensor:
        return kernels.unary(name, convert(x))

    return named_op(apply, name, doc)


def _binary(name: Binary, doc: str) -> BinaryOp:
    convert = as_inexact if name in ("divide", "arctan2") else as_tensor

    def apply(x1: Any, x2: Any) -> Tensor:
        given = x1, x2
        if type(x1) not in NUMBERS:
            x1 = as_tensor(x1)
            dtype = kernels.dtype(x1)
            if type(x2) in NUMBERS:
                x1 = kernels.cast(x1, dtype_with_number(dtype, x2))
                return kernels.binary(name, convert(x1), x2)
            x2 = as_tensor(x2)
            if kernels.dtype(x2) == dtype and convert is as_tensor:
                return kernels.binary(name, x1, x2)
        # In a trace, a free size has to reach `alike` as the number that it is.
        return kernels.binary(name, *map(convert, alike(given if is_tracing() else (x1, x2))))

    return named_op(apply, name, doc)


def _whole_division(name: Binary, doc: str) -> BinaryOp:
    divide = _binary(name, doc)

    def apply(x1: Any, x2: Any) -> Tensor:
        if type(x2) not in NUMBERS and is_dry_run():  # Integers cannot be divided by its zeros.
            x2 = maximum(x2, True)
        return divide(x1, x2)

    return named_op(apply, name, doc)


abs = absolute = _unary("abs", "The absolute value.")
negative = _unary("negative", "`-x`.")
sign = _unary("sign", "-1 below 0, 0 at 0, and 1 above.")
floor = _unary("floor", "Rounded down, as floats.")
ceil = _unary("ceil", "Rounded up, as floats.")
exp = _unary("exp", "`e ** x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, which is accurate near 0.")
log = _unary("log", "The natural logarithm: minus infinity at 0, and NaN below.")
log1p = _unary("log1p", "`log(1 + x)`, which is accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sqrt = _unary("sqrt", "The square root, or NaN below 0.")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`.")
erf = _unary("erf", "The error function, which rises from -1 to 1.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
arcsin = _unary("arcsin", "The angle from -pi/2 to pi/2 whose sine is `x`.")
arccos = _unary("arccos", "The angle from 0 to pi whose cosine is `x`.")
arctan = _unary("arctan", "The angle from -pi/2 to pi/2 whose tangent is `x`.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent, which rises from -1 to 1.")
isnan = _unary("isnan", "Whether each element is NaN.")
isfinite = _unary("isfinite", "Whether each element is neither NaN nor infinite.")
logical_not = _unary("logical_not", "Whether each element is false or 0.")

add = _binary("add", "`x1 + x2`. The shapes broadcast, and the dtypes are promoted.")
subtract = _binary("subtract", "`x1 - x2`.")
multiply = _binary("multiply", "`x1 * x2`, for each element.")
divide = true_divide = _binary("divide", "`x1 / x2`. Integers give floats.")
floor_divide = _whole_division("floor_divide", "`x1 // x2`: the quotient, rounded down.")
mod = _whole_division("mod", "`x1 % x2`: the remainder that has the sign of `x2`.")
power = _binary("power", "`x1 ** x2`.")
maximum = _binary("maximum", "The greater of each pair of elements. A NaN wins.")
minimum = _binary("minimum", "The lesser of each pair of elements. A NaN wins.")
equal = _binary("equal", "`x1 == x2`, for each element.")
not_equal = _binary("not_equal", "`x1 != x2`, for each element.")
less = _binary("less", "`x1 < x2`, for each element.")
less_equal = _binary("less_equal", "`x1 <= x2`, for each element.")
greater = _binary("greater", "`x1 > x2`, for each element.")
greater_equal = _binary("greater_equal", "`x1 >= x2`, for each element.")
logical_and = _binary("logical_and", "Whether both elements are true or not 0.")
logical_or = _binary("logical_or", "Whether either element is true or not 0.")
logical_xor = _binary("logical_xor", "Whether exactly one of two elements is true or not 0.")
arctan2 = _binary("arctan2", "The angle of the point with y `x1` and x `x2`, from -pi to pi.")


@op
def square(x: Any) -> Tensor:
    """`x * x`."""
    x = as_tensor(x)
    return kernels.binary("multiply", x, x)


@op
def round(x: Any, decimals: int = 0) -> Tensor:
    """Rounded to `decimals` places. Halves go to the even neighbour."""
    x = as_tensor(x)
    if not decimals:
        return kernels.unary("round", x)
    scaled = kernels.unary("round", multiply(kernels.cast(x, "float64"), 10.0**decimals))
    return kernels.cast(divide(scaled, 10.0**decimals), kernels.dtype(x))


@op
def where(condition: Any, x1: Any = None, x2: Any = None) -> Tensor:
    """`x1` where the condition holds, else `x2`. With neither, `nonzero(condition)`."""
    if x1 is None or x2 is None:
        if x1 is not x2:
            raise ValueError("where: got only one of x1 and x2, expected both or neither.")
        return nonzero(condition)
    return kernels.where(as_tensor(condition, "bool"), *alike((x1, x2)))


@op
def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    """`x` kept between `x_min` and `x_max`. A bound may be None."""
    x, bounds = as_tensor(x), [bound for bound in (x_min, x_max) if bound is not None]
    if bounds and all(type(bound) in NUMBERS for bound in bounds):
        for bound in bounds:
            x = kernels.cast(x, dtype_with_number(kernels.dtype(x), bound))
        return kernels.clip(x, x_min, x_max)
    x = x if x_min is None else maximum(x, x_min)
    return x if x_max is None else minimum(x, x_max)


@op
def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    """`x1 / x2`, but 0 wherever `x2` is 0, with a finite gradient."""
    x1, x2 = alike((x1, x2))
    is_zero = equal(x2, 0)
    return where(is_zero, 0, divide(x1, where(is_zero, 1, x2)))


@op
def reciprocal(x: Any) -> Tensor:
    """`1 / x`."""
    return divide(1.0, x)


@op
def isinf(x: Any) -> Tensor:
    """Whether each element is infinite, of either sign."""
    return equal(abs(as_float(x)), math.inf)


@op
def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself."""
    x1, x2 = map(as_float, alike((x1, x2)))
    near = less_equal(abs(subtract(x1, x2)), add(multiply(abs(x2), rtol), atol))
    close = logical_or(logical_and(near, isfinite(x2)), equal(x1, x2))
    return logical_or(close, logical_and(isnan(x1), isnan(x2))) if equal_nan else close


GREATEST = {
    "float16": 65504.0,
    "bfloat16": (2 - 2.0**-7) * 2.0**127,
    "float32": (2 - 2.0**-23) * 2.0**127,
    "float64": (2 - 2.0**-52) * 2.0**1023,
}


@op
def nan_to_num(
    x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities, those by default with the dtype's furthest finite values."""
    x = as_tensor(x)
    dtype = kernels.dtype(x)
    if dtype not in dtypes.FLOATS:
        return x
    y = where(equal(x, math.inf), GREATEST[dtype] if posinf is None else posinf, x)
    y = where(equal(x, -math.inf), -GREATEST[dtype] if neginf is None else neginf, y)
    return where(isnan(x), nan, y)


def root(x: Tensor, degree: float = 2) -> Tensor:
    """`x ** (1 / degree)`, whose gradient at 0 is 0 instead of infinite."""
    is_zero = equal(x, 0)
    x = where(is_zero, 1, x)
    return where(is_zero, 0, sqrt(x) if degree == 2 else power(x, 1 / degree))
