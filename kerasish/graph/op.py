"""The decorator that lets a tensor function take symbolic tensors and users' tensors."""

import functools
from collections.abc import Callable
from typing import Any, cast

from kerasish.base import naming, nest, tracebacks
from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.checks import Function
from kerasish.base.context import context
from kerasish.base.types import Nest
from kerasish.graph import tags
from kerasish.graph.boundary import at_boundary, from_user_code, mark_as_op
from kerasish.graph.probing import probe
from kerasish.graph.symbol import Node, is_symbol, symbols_in


class OpCall(MayBeBuiltIn, built_in=True):
    """One use of an op in a functional model."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = naming.generate_name(function.__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        return self.function(*args, **kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        try:
            return probe(self.function, *args, **kwargs)
        except (RuntimeError, IndexError) as error:  # A kernel has refused the shapes.
            if type(error) not in (RuntimeError, IndexError):
                raise
            shapes = ", ".join(str(x.shape) for x in symbols_in((args, kwargs)))
            raise ValueError(f"{self.function.__name__}: got shapes {shapes}. {error}") from error


def op(function: Function) -> Function:
    """On symbolic tensors the op adds a node to the graph.

    Outside a model it gives user tensors.
    """

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        running = context.call
        if running is not None:
            if running.in_user_code:
                return from_user_code(running, function, args, kwargs)
            return function(*args, **kwargs)
        try:
            if not (symbols := symbols_in((args, kwargs))):
                return at_boundary(function, *args, **kwargs)
            call = OpCall(dispatch)
            node = Node(call, args, kwargs, call.compute_output_spec(*args, **kwargs))
        except Exception as error:
            tracebacks.filter_error(error)
            raise
        if is_symbol(y := node.outputs) and len(y.shape) < 2 and None not in y.shape:
            y.holds_sizes = all(x.holds_sizes for x in symbols)
        return nest.pack(node.outputs, nest.flatten(node.outputs))

    mark_as_op(dispatch)
    return cast(Function, dispatch)


@op
def mask_of(x: Any) -> Any:
    """What `KerasTensor._keras_mask` stands for."""
    return tags.mask_of(x)
