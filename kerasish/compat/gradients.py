"""`K.gradients`: a gradient as a symbolic tensor, which `K.function` or a model computes."""

from typing import Any

from kerasish import ops
from kerasish.base import nest
from kerasish.base.types import Nest, Tensor
from kerasish.graph.plan import nodes_between, source_inputs
from kerasish.graph.symbol import KerasTensor, is_symbol
from kerasish.layers import Layer
from kerasish.models import Model
from kerasish.ops.tape import GradientTape
from kerasish.tracking import Variable

__all__ = ["gradients"]


class _Gradients(Layer):
    """Of the sum of a model's outputs: by `variables`, or with none by its first input."""

    def __init__(self, model: Model, variables: list[Variable]) -> None:
        super().__init__(autocast=False)
        self.model, self.sources = model, variables

    def compute_output_spec(self, inputs: list[KerasTensor], **kwargs: Any) -> Nest:
        return [KerasTensor(x.shape, x.dtype) for x in self.sources or inputs[:1]]

    def call(self, inputs: list[Tensor]) -> Nest:
        with GradientTape() as tape:
            tape.watch(sources := self.sources or inputs[:1])
            total = sum(map(ops.sum, nest.flatten(self.model(inputs))))
        return tape.gradient(total, sources, unconnected_gradients="zero")


def _by_symbol(losses: list[KerasTensor], x: KerasTensor) -> KerasTensor | None:
    given = [x, *(source for source in source_inputs(losses) if source is not x)]
    nodes, _ = nodes_between(given, losses)
    read = {id(symbol) for symbol in (*losses, *(s for node in nodes for s in node.inputs))}
    if id(x) not in read:
        return None
    inputs = [symbol for symbol in given if id(symbol) in read]
    return _Gradients(Model(inputs, losses), [])(inputs)[0]


def gradients(loss: Nest, variables: Nest) -> list[KerasTensor | None]:
    """Of the sum of the symbolic `loss`, by each symbolic tensor or variable. None if unconnected.

    The way from each to the loss is computed a second time, with random draws of its own.
    """
    losses, sources = nest.flatten(loss), nest.flatten(variables)
    weights = [x for x in sources if isinstance(x, Variable)]
    if not all(map(is_symbol, losses)) or sum(map(is_symbol, sources)) + len(weights) < len(
        sources
    ):
        raise NotImplementedError(
            "K.gradients takes symbolic tensors and variables. For tensors with values, compute "
            "the loss inside `with kerasish.GradientTape() as tape:`, then use tape.gradient."
        )
    by_weight = {}
    if weights:
        inputs = source_inputs(losses)
        found = _Gradients(Model(inputs, losses), weights)(inputs)
        by_weight = dict(zip(map(id, weights), found, strict=True))
    return [_by_symbol(losses, x) if is_symbol(x) else by_weight[id(x)] for x in sources]
