"""Holds a graph's real results to the sizes that trials found for them.

Trials can only sample. A weight or a number of the user's may rest on a size that they took for
fixed, so a call that proves it to follow an unknown one must not go on.
"""

from collections.abc import Iterator
from typing import Any

from kerasish.base import nest, sizes
from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.shapes import TensorShape
from kerasish.base.types import Config, Nest
from kerasish.graph.op import OpCall
from kerasish.graph.plan import Plan, runs_users_code
from kerasish.graph.probing import spec_of
from kerasish.graph.symbol import Node, is_symbol, symbols_in

Claims = dict[tuple[int, int], int]  # The fixed sizes, by the place of a result and its axis.


def _claims(outputs: Nest) -> Claims:
    shapes = enumerate(y.shape if is_symbol(y) else () for y in nest.flatten(outputs))
    return {(i, axis): n for i, shape in shapes for axis, n in enumerate(shape) if n is not None}


def _broken(claims: Claims, outputs: Nest) -> Iterator[tuple[int, int]]:
    shapes = [getattr(y, "shape", ()) for y in nest.flatten(outputs)]
    for (i, axis), n in claims.items():
        is_there = i < len(shapes) and axis < len(shapes[i])
        if is_there and type(found := shapes[i][axis]) is int and found != n:
            yield i, axis


class SizeCheck(MayBeBuiltIn, built_in=True):
    """Takes the place of a node's operation in a plan."""

    def __init__(self, node: Node) -> None:
        self.node, self.operation, self.claims = node, node.operation, _claims(node.outputs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        return self.operation.compute_output_spec(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        outputs = self.operation(*args, **kwargs)
        if (broken := [*_broken(self.claims, outputs)]) and context.dry_run is None:
            self._refuse_if_made_up(broken, args, kwargs)
            self.claims = {place: n for place, n in self.claims.items() if place not in broken}
        return outputs

    def _refuse_if_made_up(self, broken: list, args: tuple, kwargs: Config) -> None:
        """The mode, the values or an edit of the layer may also change a size, as in Keras."""
        declared = self.node.args, self.node.kwargs
        symbols, given = nest.flatten(declared), nest.flatten((args, kwargs))
        if len(symbols) != len(given):
            return
        real = [
            spec_of(x) if is_symbol(symbol) and not symbol.holds_sizes else x
            for symbol, x in zip(symbols, given, strict=True)
        ]
        pairs = ((a, b) for a, b in zip(symbols, real, strict=True) if is_symbol(b))
        if not all(a.shape.is_compatible_with(b.shape) for a, b in pairs):
            return
        try:
            with context.setting(call=None):
                general, special = (
                    self.compute_output_spec(*a, **k)
                    for a, k in (declared, nest.pack(declared, real))
                )
        except Exception:  # Zeros do not suit it at these sizes, so they prove nothing.
            return
        for i, axis in set(broken) & set(_broken(_claims(general), special)):
            was, now = (
                TensorShape(sizes.fixed(nest.flatten(y)[i].shape)) for y in (general, special)
            )
            raise ValueError(
                f"{describe(self.operation)}: its output has the shape {now} for inputs of "
                f"{[x.shape for x in symbols_in(real)]}, but the model was built for {was}. Axis "
                f"{axis} follows a size that is None. Give the layer a compute_output_shape that "
                "has None there, or a Lambda an output_shape."
            )


def checked(plan: Plan, nodes: list[Node]) -> Plan:
    """`plan`, with a check on each op and each piece of users' code that met an unknown size."""
    node_of = {id(node.args): node for node in nodes}
    for step in plan.steps:
        node = node_of.get(id(step.args))
        if (
            node is not None
            and step.operation is node.operation
            and any(None in x.shape for x in node.inputs)
            and (isinstance(node.operation, OpCall) or runs_users_code(node.operation))
        ):
            step.operation = SizeCheck(node)
    return plan
