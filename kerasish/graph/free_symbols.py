"""Symbolic tensors that a user's loss or layer names without being given them, as Keras 2 allowed.

A node of the graph notes their values in the call context, where `KerasTensor` finds them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import closures, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.types import Config, Nest, Tensor
from kerasish.graph.boundary import is_op
from kerasish.graph.op import op
from kerasish.graph.probing import probe
from kerasish.graph.symbol import KerasTensor, is_symbol, symbols_in
from kerasish.tensors import batch


class _Names:
    """Symbols as one constant argument of a node."""

    def __init__(self, symbols: list[KerasTensor], is_for_loss: bool) -> None:
        self.symbols, self.is_for_loss = symbols, is_for_loss


@op
def with_symbolic_tensors(x: Any, values: list[Tensor], names: _Names) -> Any:
    """`x`, once the rest of this call can read each of `names` as its value."""
    running = context.call
    assert running is not None
    # A user's loss gets the whole batch, which a shard's values would not match.
    if not (names.is_for_loss and batch.is_divided()):
        pairs = zip(names.symbols, values, strict=True)
        found = {id(symbol): partial(kernels.alias, value) for symbol, value in pairs}
        running.symbol_values = (running.symbol_values or {}) | found
    return x


def for_loss(symbols: list[KerasTensor]) -> KerasTensor:
    """A side output that makes `symbols` readable after the model's call."""
    return with_symbolic_tensors(symbols[0], symbols, _Names(symbols, True))


def _reached(value: Any, attributes: frozenset[str], seen: dict[int, Any]) -> Iterator[KerasTensor]:
    if id(value) in seen or is_op(value) or is_built_in(type(value)):
        return
    seen[id(value)] = value
    if is_symbol(value):
        yield value
        return
    inside: list[Any] = []
    if isinstance(value, partial):
        inside = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType | FunctionType):
        function: Any = getattr(value, "__func__", value)
        if type(function) is FunctionType:
            attributes = frozenset(closures.names_in(function.__code__))
        # Helpers of other modules are libraries, which name no tensor of this script.
        home = getattr(function, "__globals__", None)
        named = closures.named_by(function)
        inside = [x for x in named if type(x) is not FunctionType or x.__globals__ is home]
        inside.append(getattr(value, "__self__", None))
    elif type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        inside = [x for x in items if is_symbol(x)]
    else:
        own = getattr(value, "__dict__", {})
        found = (own[name] for name in sorted(attributes) if name in own)
        inside = [x for x in found if is_symbol(x) or type(x) in (list, tuple, dict)]
        del seen[id(value)]  # Another function may name other attributes.
    for item in inside:
        yield from _reached(item, attributes, seen)


def named_by(given: Nest) -> list[KerasTensor]:
    """Those that the functions or `Loss` objects in `given` name. Reading any other is an error."""
    seen: dict[int, Any] = {}
    functions = [x for x in nest.flatten(given) if not is_built_in(type(x))]
    functions += [x.call for x in functions if hasattr(x, "call")]
    return [symbol for x in functions for symbol in _reached(x, frozenset(), seen)]


def connected(
    layer: Callable[..., Nest], args: tuple, kwargs: Config, error: Exception
) -> tuple[tuple, Config, Nest]:
    """Arguments and output specs for a layer whose `call` has raised `error`.

    If that came of reading a symbolic tensor, the arguments now depend on each that it reads.
    """
    symbols: list[KerasTensor] = []

    def call(args: tuple, kwargs: Config, values: list[Tensor]) -> Nest:
        with_symbolic_tensors(None, values, _Names(symbols, False))
        return layer(*args, **kwargs)

    while True:
        symbol = getattr(error, "unread_symbol", None)
        if symbol is None or any(symbol is x for x in symbols):
            raise error
        symbols.append(symbol)
        try:
            specs = probe(call, args, kwargs, symbols)
            break
        except Exception as later:
            error = later
    last = symbols_in((args, kwargs))[-1]  # So that nothing runs between the note and the layer.
    routed = with_symbolic_tensors(last, symbols, _Names(symbols, False))
    args, kwargs = nest.map_leaves(lambda x: routed if x is last else x, (args, kwargs))
    return args, kwargs, specs
