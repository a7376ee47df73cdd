"""Functions of each element. Two arguments broadcast, and their dtypes are promoted."""

from collections.abc import Callable
from typing import Any, get_args

from kerasish.backend.convert import as_float, as_tensor
from kerasish.backend.interface import Binary, FloatUnary, Unary
from kerasish.backend.selection import kernels
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.ops.arguments import NUMBERS, alike, dtype_with_number

__all__ = [
    "abs", "absolute", "add", "ceil", "clip", "cos", "divide", "divide_no_nan", "equal", "erf",
    "exp", "expm1", "floor", "floor_divide", "greater", "greater_equal", "isfinite", "isnan",
    "less", "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or",
    "logical_xor", "maximum", "minimum", "mod", "multiply", "negative", "not_equal", "power",
    "round", "rsqrt", "sign", "sin", "sqrt", "square", "subtract", "tanh", "where",
]  # fmt: skip


def _named_op(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise `{name}`."
    return op(function)


def _unary(name: Unary) -> Callable[..., Tensor]:
    convert = as_float if name in (*get_args(FloatUnary), "floor", "ceil") else as_tensor

    def apply(x: Any) -> Tensor:
        return kernels.unary(name, convert(x))

    return _named_op(apply, name)


def _binary(name: Binary) -> Callable[..., Tensor]:
    convert = as_float if name == "divide" else as_tensor

    def apply(x1: Any, x2: Any) -> Tensor:
        if type(x1) not in NUMBERS:
            x1 = as_tensor(x1)
            dtype = kernels.dtype(x1)
            if type(x2) in NUMBERS:
                x1 = kernels.cast(x1, dtype_with_number(dtype, x2))
                return kernels.binary(name, convert(x1), x2)
            x2 = as_tensor(x2)
            if kernels.dtype(x2) == dtype and convert is as_tensor:
                return kernels.binary(name, x1, x2)
        return kernels.binary(name, *map(convert, alike((x1, x2))))

    return _named_op(apply, name)


abs = absolute = _unary("abs")
negative, sign = _unary("negative"), _unary("sign")
floor, ceil = _unary("floor"), _unary("ceil")
exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
sqrt, rsqrt, erf = _unary("sqrt"), _unary("rsqrt"), _unary("erf")
sin, cos, tanh = _unary("sin"), _unary("cos"), _unary("tanh")
isnan, isfinite, logical_not = _unary("isnan"), _unary("isfinite"), _unary("logical_not")

add, subtract, multiply = _binary("add"), _binary("subtract"), _binary("multiply")
divide, floor_divide, mod = _binary("divide"), _binary("floor_divide"), _binary("mod")
power, maximum, minimum = _binary("power"), _binary("maximum"), _binary("minimum")
equal, not_equal = _binary("equal"), _binary("not_equal")
less, less_equal = _binary("less"), _binary("less_equal")
greater, greater_equal = _binary("greater"), _binary("greater_equal")
logical_and, logical_or = _binary("logical_and"), _binary("logical_or")
logical_xor = _binary("logical_xor")


@op
def square(x: Any) -> Tensor:
    x = as_tensor(x)
    return kernels.binary("multiply", x, x)


@op
def round(x: Any, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    x = as_tensor(x)
    if not decimals:
        return kernels.unary("round", x)
    scaled = kernels.unary("round", multiply(kernels.cast(x, "float64"), 10.0**decimals))
    return kernels.cast(divide(scaled, 10.0**decimals), kernels.dtype(x))


@op
def where(condition: Any, x1: Any, x2: Any) -> Tensor:
    return kernels.where(as_tensor(condition, "bool"), *alike((x1, x2)))


@op
def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    """A bound may be None."""
    x, bounds = as_tensor(x), [bound for bound in (x_min, x_max) if bound is not None]
    if bounds and all(type(bound) in NUMBERS for bound in bounds):
        for bound in bounds:
            x = kernels.cast(x, dtype_with_number(kernels.dtype(x), bound))
        return kernels.clip(x, x_min, x_max)
    x = x if x_min is None else maximum(x, x_min)
    return x if x_max is None else minimum(x, x_max)


@op
def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    """0 wherever `x2` is 0, with a finite gradient."""
    x1, x2 = alike((x1, x2))
    is_zero = equal(x2, 0)
    return where(is_zero, 0, divide(x1, where(is_zero, 1, x2)))
