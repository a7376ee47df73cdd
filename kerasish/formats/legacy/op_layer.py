"""The layer that takes the place of a TensorFlow op in a loaded model."""

import inspect
from collections.abc import Callable
from typing import Any

from kerasish.base import checks, nest
from kerasish.base.types import Config, Nest
from kerasish.formats.tensorflow import functions, numbers, operations  # noqa: F401
from kerasish.graph import probing
from kerasish.graph.boundary import plain
from kerasish.graph.symbol import KerasTensor, shapes_of
from kerasish.layers.layer import Layer, family


def is_placeholder(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"input"}


def _may_hold_sizes(symbol: KerasTensor) -> bool:
    """Whether an op has made it, and it is small, as what `tf.shape` leads to is."""
    made_by_op = symbol.node is not None and isinstance(symbol.node.operation, TensorFlowOp)
    return made_by_op and len(symbol.shape) <= 2 - (None in symbol.shape)


def _probe(function: Callable[..., Nest], symbols: list[KerasTensor]) -> Nest:
    """A first axis need not be the batch's, as in embedded positions. Then all free sizes agree."""
    try:
        return probing.probe(function, *symbols)
    except Exception:
        if not any(None in symbol.shape for symbol in symbols):
            raise
    first, second = (
        probing.probe(
            function, *(KerasTensor([n or size for n in x.shape], x.dtype) for x in symbols)
        )
        for size in (2, 4)
    )
    for a, b in zip(nest.flatten(first), nest.flatten(second), strict=True):
        a.shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    return first


@family.register
class TensorFlowOp(Layer, built_in=True):
    """Computes what a function of TensorFlow's did.

    Args:
        op: Its name, such as "math.reduce_mean".
        arguments: By name. `{"input": i}` stands for the layer's `i`-th input.
    """

    _kerasish_takes_list = True
    _kerasish_warns_of_lost_mask = False

    def __init__(self, op: str, arguments: Config, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.op, self.arguments, self.autocast = op, arguments, False
        found = operations.find(op, self.name)
        if found is None:
            raise checks.refuse(self, "op", op, "a TensorFlow op that kerasish knows")
        self._compute = found
        self._kerasish_specs: dict[str, Nest] = {}

    def call(self, inputs: Nest) -> Nest:
        tensors = nest.flatten(inputs)
        filled = nest.map_leaves(
            lambda x: tensors[x["input"]] if is_placeholder(x) else x,
            [*self.arguments.values()],
            is_placeholder,
        )
        arguments: Any = dict(zip(self.arguments, filled, strict=True))
        bound = inspect.BoundArguments(functions.signature(self._compute), arguments)
        return nest.map_leaves(plain, self._compute(*bound.args, **bound.kwargs))

    def compute_output_spec(self, inputs: Nest, **kwargs: Any) -> Nest:
        """Zeros would not do for sizes, so the ops that compute them are run too."""
        self.built, key = True, str(shapes_of(inputs))
        if key in self._kerasish_specs and not any(x.node for x in nest.flatten(inputs)):
            return nest.map_leaves(KerasTensor.spec, self._kerasish_specs[key])
        sources: dict[KerasTensor, int] = {}
        steps: dict[Any, None] = {}

        def visit(symbol: Any, depth: int) -> None:
            if depth == 0 or not _may_hold_sizes(symbol):
                sources.setdefault(symbol, len(sources))
            elif symbol.node not in steps:
                for earlier in symbol.node.inputs:
                    visit(earlier, depth - 1)
                steps[symbol.node] = None

        def run(*tensors: Any) -> Nest:
            values = dict(zip(sources, tensors, strict=True))
            for node in steps:
                outputs = node.operation.call([values[x] for x in node.inputs])
                values.update(zip(nest.flatten(node.outputs), nest.flatten(outputs), strict=True))
            return self.call([values[x] for x in nest.flatten(inputs)])

        for symbol in nest.flatten(inputs):
            visit(symbol, depth=32)
        self._kerasish_specs[key] = _probe(run, list(sources))
        return nest.map_leaves(KerasTensor.spec, self._kerasish_specs[key])
