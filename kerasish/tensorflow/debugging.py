"""`tf.debugging`, and `tf.print`. They skip the runs on zeros that build a model."""

import builtins
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish import ops
from kerasish.base import nest
from kerasish.base.types import Tensor
from kerasish.base.value_checks import check
from kerasish.formats.tensorflow.functions import alike, ints, tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.graph.symbol import symbols_in
from kerasish.graph.tracing import is_tracing
from kerasish.tensorflow.dtypes import as_dtype
from kerasish.tensorflow.kinds import is_tensor
from kerasish.tensorflow.refusals import GRAPHS, refused
from kerasish.tensorflow.tensors import operation


def _shown(x: Any, edge: int) -> Any:
    if not is_tensor(x) or symbols_in(x):
        return x
    array = np.asarray(x, object if isinstance(x, str | bytes) else None)

    def spelt(item: Any) -> str:
        if isinstance(item, str | bytes):
            word = item if isinstance(item, str) else item.decode(errors="replace")
            return f'"{word}"' if array.ndim else word
        return f"{item:.9g}" if array.dtype.kind == "f" else str(item + 0)

    most: Any = {"threshold": sys.maxsize} if edge < 0 else {"threshold": 0, "edgeitems": edge}
    if not array.ndim:
        return _Verbatim(spelt(array[()]))
    formats: Any = {"all": spelt}
    return _Verbatim(np.array2string(array, sys.maxsize, formatter=formats, **most))


class _Verbatim(str):
    __repr__ = str.__str__


def print(
    *inputs: Any, output_stream: Any = None, summarize: int | None = 3, sep: str = " ",
    end: str = "\n", name: str | None = None,
) -> None:  # fmt: skip
    """Prints tensors by their values, to standard error by default."""
    if is_dry_run() or is_tracing():
        return
    shown = nest.map_leaves(lambda x: _shown(x, 3 if summarize is None else summarize), inputs)
    line = sep.join(map(str, shown)) + end
    if isinstance(output_stream, str):
        with open(output_stream.removeprefix("file://"), "a") as file:
            file.write(line)
    elif callable(output_stream):  # A logger's method.
        output_stream(line)
    else:
        builtins.print(line, end="", file=output_stream or sys.stderr)


def _require(holds: Tensor, fault: str, message: Any) -> None:
    if not is_dry_run():
        check(holds, f"{fault}. {message or ''}".strip())


def _refusing_symbols(function: Callable[..., Any], name: str, what: str) -> Callable[..., None]:
    checked = operation("debugging", name)(function)

    def call(*args: Any, **kwargs: Any) -> None:
        if symbols_in((args, kwargs)):
            raise TypeError(f"{name}: got a symbolic tensor. Put the check in a layer's `call`.")
        checked(*args, **kwargs)

    call.__name__, call.__doc__ = name, f"Raises ValueError unless {what} holds for every element."
    return call


def _comparing(name: str, compare: Callable[..., Tensor]) -> Callable[..., None]:
    def holds(x: Any, y: Any, message: Any = None, summarize: Any = None) -> None:
        _require(compare(*alike(x, y)), f"{name}: the condition does not hold", message)

    return _refusing_symbols(holds, name, f"`{compare.__name__}(x, y)`")


def _signed(name: str, compare: Callable[..., Tensor]) -> Callable[..., None]:
    def holds(x: Any, message: Any = None, summarize: Any = None) -> None:
        _require(compare(x, 0), f"{name}: the condition does not hold", message)

    return _refusing_symbols(holds, name, f"`{compare.__name__}(x, 0)`")


assert_equal = _comparing("assert_equal", ops.equal)
assert_none_equal = _comparing("assert_none_equal", ops.not_equal)
assert_less = _comparing("assert_less", ops.less)
assert_less_equal = _comparing("assert_less_equal", ops.less_equal)
assert_greater = _comparing("assert_greater", ops.greater)
assert_greater_equal = _comparing("assert_greater_equal", ops.greater_equal)
assert_positive = _signed("assert_positive", ops.greater)
assert_negative = _signed("assert_negative", ops.less)
assert_non_negative = _signed("assert_non_negative", ops.greater_equal)
assert_non_positive = _signed("assert_non_positive", ops.less_equal)


def _near(
    x: Any, y: Any, rtol: Any = None, atol: Any = None, message: Any = None, summarize: Any = None
) -> None:
    x, y = alike(x, y)
    usual = 10 * float(np.finfo(ops.dtype(x)).eps)
    rtol, atol = (usual if given is None else ints(given) for given in (rtol, atol))
    _require(ops.isclose(x, y, rtol, atol), "assert_near: the values differ", message)


def _true(condition: Any, data: Any, summarize: Any = None) -> None:
    _require(tensor(condition), "Assert: the condition does not hold", data)


assert_near = _refusing_symbols(_near, "assert_near", "`abs(x - y) <= atol + rtol * abs(y)`")
Assert = _refusing_symbols(_true, "Assert", "`condition`")


@operation("debugging")
def check_numerics(tensor: Any, message: str) -> Tensor:
    _require(ops.isfinite(tensor), "Got a NaN or an infinity", message)
    return ops.convert_to_tensor(tensor)


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Tensor:
    """`check_numerics`."""
    return check_numerics(x, message)


def assert_rank(x: Any, rank: int, message: Any = None, name: str | None = None) -> None:
    """Raises ValueError unless `x` has that many axes."""
    if ops.ndim(x) != rank:
        raise ValueError(f"Got shape {ops.shape(x)}, expected {rank} axes. {message or ''}".strip())


def assert_shapes(
    shapes: Any, data: Any = None, summarize: Any = None, message: Any = None
) -> None:
    """For tensors with their sizes: ints, None, names that must agree, or a leading `...`."""
    named: dict[Any, int] = {}
    for x, wanted in shapes.items() if isinstance(shapes, dict) else shapes:
        shape, sizes = ops.shape(x), list(wanted or ())
        if sizes[:1] in ([...], ["*"]):
            sizes = [None] * (len(shape) - len(sizes) + 1) + sizes[1:]
        if len(sizes) != len(shape) or any(
            m != (named.setdefault(n, m) if isinstance(n, str) else n)
            for m, n in zip(shape, sizes, strict=True)
            if n not in (None, ".")
        ):
            raise ValueError(f"Got shape {shape}, expected {wanted} with {named}. {message or ''}")


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    """Raises TypeError unless the tensor has that dtype."""
    if as_dtype(tf_type) != tensor.dtype:
        raise TypeError(f"Got {ops.dtype(tensor)}, expected {tf_type}. {message or ''}".strip())


def set_log_device_placement(enabled: bool) -> None:
    """Logs nothing, since no placer chooses: a tensor is on the current device."""


globals().update(refused(GRAPHS, "debugging.experimental"))
